//! Any chat reaches the model whole, whatever its template can show.

use chaski_text::{Chat, ChatTemplate, Message, ReplyOptions, Role, ToolChoice};
use serde_json::json;

use crate::formats::*;
use crate::support::*;

#[test]
fn every_public_template_shows_all_of_an_agents_chat() {
    let calls =
        vec![call("write", json!({"code": "ARGUMENT"})), call("write_time", json!({"zone": "SECOND"}))];
    let messages = [
        Message::system("SYSTEM"),
        Message::new(Role::Developer, "DEVELOPER"),
        Message::user("FIRST"),
        Message::user("AGAIN"),
        Message { tool_calls: calls, reasoning: Some("Hm.".into()), ..Message::assistant("Let me see.") },
        Message::tool("call_of_write", "WRITTEN"),
        Message::tool("call_of_write_time", "NOON"),
        Message::assistant("ANSWER"),
        Message::system("REMINDER"),
        Message::user("LAST"),
    ];
    let words = "SYSTEM DEVELOPER FIRST AGAIN ARGUMENT SECOND WRITTEN NOON ANSWER REMINDER LAST";
    for model in models() {
        let chat = Chat { tools: tools(false), ..Chat::new(messages.clone()) };
        let prepared = model.prepare(&chat, &ReplyOptions::default());
        let prompt = model.tokenizer.decode(&prepared.ids);
        for word in words.split(' ').chain(["Does it."]) {
            assert!(prompt.contains(word), "{} lacks {word}: {prompt}", model.name);
        }
        assert!(!prepared.branch_points.is_empty() && prompt == model.prompt(&chat), "{}", model.name);
        let hidden =
            model.prepare(&chat, &ReplyOptions { tool_choice: ToolChoice::None, ..ReplyOptions::default() });
        assert!(!model.tokenizer.decode(&hidden.ids).contains("Does it."), "{}", model.name);
    }
}

#[test]
fn a_chat_that_the_template_can_show_is_not_rewritten() {
    let turns =
        [Message::system("Be brief."), Message::user("Hi"), Message::assistant("Yes?"), Message::user("Go")];
    for model in models() {
        for tools in [Vec::new(), tools(false)] {
            let chat = Chat { tools, ..Chat::new(turns.clone()) };
            let Ok(ids) = model.template.encode(&model.tokenizer, &chat) else { continue };
            if chat.tools.is_empty() || model.tokenizer.decode(&ids).contains("Does it.") {
                let prepared = model.prepare(&chat, &ReplyOptions::default());
                assert_eq!(
                    prepared.branch_points,
                    model.template.branch_points(&model.tokenizer, &chat, &ids)
                );
                assert_eq!(prepared.ids, ids, "{}", model.name);
            }
        }
    }
}

#[test]
fn a_system_prompt_that_is_printed_with_the_last_question_outlasts_a_call() {
    // As Mistral Nemo's template does.
    let source = "{# [TOOL_CALLS] #}{{ tools | tojson }}{% for m in messages if m.role != 'system' %}\
        {{ messages[0].content if loop.last and m.role == 'user' and messages[0].role == 'system' }}\
        {{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }};{% endfor %}";
    let tokenizer = marked_tokenizer();
    let template = ChatTemplate::new(source, tokenizer.special_tokens()).unwrap();
    let calling = Message { tool_calls: vec![call("f", json!({}))], ..Message::assistant("") };
    let messages =
        [Message::system("Be brief."), Message::user("Go"), calling, Message::tool("call_of_f", "1")];
    for (length, expected) in [(2, "nullBe brief.Go;"), (4, "nullBe brief.\n\nGo;f;1;")] {
        let chat = Chat::new(messages[..length].to_vec());
        let prepared = template.prepare(&tokenizer, &chat, &ReplyOptions::default()).unwrap();
        assert_eq!(tokenizer.decode(&prepared.ids), expected);
    }
}

fn called(source: &str, argument: &str) -> Vec<u32> {
    let tokenizer = marked_tokenizer();
    let source =
        format!("{source}{{% for m in messages %}}[{{{{ m.role }}}}]{{{{ m.content }}}}{{% endfor %}}");
    let calling =
        Message { tool_calls: vec![call("f", json!({"a": [argument, {}]}))], ..Message::assistant("") };
    let messages = [Message::user("Go"), calling, Message::tool("call_of_f", "1"), Message::user("And?")];
    let chat = Chat { tools: vec![json!({"function": {"name": "f"}})], ..Chat::new(messages) };
    let template = ChatTemplate::new(&source, tokenizer.special_tokens()).unwrap();
    template.prepare(&tokenizer, &chat, &ReplyOptions::default()).unwrap().ids
}

#[test]
fn a_template_without_tools_is_given_them_in_words() {
    let expected = "[system]You can call these tools, each given with the JSON Schema of its parameters:\n\
        {\"name\": \"f\"}\n\nTo call a tool, write:\n\
        <tool_call>\n{\"name\": \"tool_name\", \"arguments\": {\"parameter\": \"value\"}}\n</tool_call>\n\
        Its result will follow. If no tool is needed, just answer.[user]Go\
        [assistant]<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [\"x,\", {}]}}\n</tool_call>\
        [user]<tool_response>\n1\n</tool_response>\n\nAnd?";
    assert_eq!(marked_tokenizer().decode(&called("", "x,")), expected);
}

#[test]
fn calls_that_are_written_for_a_template_have_only_their_own_control_tokens() {
    let markup =
        |argument| controls(&marked_tokenizer(), &called("{# List of tools: <|im_start|> #}", argument));
    let call = "<|tool_call_start|><|tool_call_end|>";
    assert_eq!(markup("<|im_end|>"), call.repeat(2));
    // A call that spells the markup itself is left as text, all of it.
    assert_eq!(markup("<|tool_call_end|>"), call);
}
