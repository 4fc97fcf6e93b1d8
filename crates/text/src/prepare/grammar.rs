//! The grammar of a whole reply: reasoning, then an answer or calls.

use serde_json::json;

use super::{ReplyOptions, ToolChoice};
use crate::constraint::check_schema;
use crate::reply::formats::Tags;
use crate::reply::lark::{ANY, Lark};
use crate::reply::{Place, Syntax, Tool};
use crate::{Constraint, Error, Grammar, Result, Tokenizer};

/// `None` if the model may write what it likes. `reasoning` is what the template itself knows.
pub(super) fn for_reply(
    tokenizer: &Tokenizer,
    syntax: &Syntax,
    options: &ReplyOptions,
    reasoning: Option<&Tags>,
) -> Result<Option<Grammar>> {
    let reasoning = reasoning.filter(|_| syntax.place != Place::Answer);
    let build = |tools: &[Tool]| build(tokenizer, syntax, options, reasoning, tools);
    match &options.format {
        Some(_) if syntax.tools.is_empty() && reasoning.is_some() => return build(&[]).map(Some),
        format if syntax.tools.is_empty() => return Ok(format.clone()),
        None if options.tool_choice == ToolChoice::Auto
            && options.parallel_calls
            && syntax.tools.iter().all(|tool| !tool.strict) =>
        {
            return Ok(None);
        }
        _ => {}
    }

    let compiled = |tools: &[Tool]| {
        let grammar = build(tools)?;
        Constraint::new(tokenizer, &grammar).map(|_| Some(grammar))
    };
    // Only a strict tool's schema is a reason to refuse. Any other is followed if it can be.
    let mut tools = syntax.tools.clone();
    let loosen = |tool: &mut Tool| tool.schema = json!({"type": "object"});
    compiled(&tools).or_else(|_| {
        for tool in &mut tools {
            match check_schema(&tool.schema) {
                Err(Error::BadGrammar(cause)) if tool.strict => {
                    return Err(Error::BadGrammar(format!("in the tool {:?}: {cause}", tool.name)));
                }
                Err(_) if !tool.strict => loosen(tool),
                checked => checked?,
            }
        }
        compiled(&tools).or_else(|_| {
            tools.iter_mut().filter(|tool| !tool.strict).for_each(loosen);
            compiled(&tools)
        })
    })
}

fn build(
    tokenizer: &Tokenizer,
    syntax: &Syntax,
    options: &ReplyOptions,
    reasoning: Option<&Tags>,
    tools: &[Tool],
) -> Result<Grammar> {
    let format = syntax.format;
    let parallel = options.parallel_calls && !matches!(options.tool_choice, ToolChoice::Named(_));
    let mut lark = Lark::new(tokenizer, parallel);
    let (answer, before_calls) = match &options.format {
        _ if !tools.is_empty() && options.tool_choice != ToolChoice::Auto => {
            (None, lark.markup(format.opener()))
        }
        Some(answer) => {
            let opener = if syntax.place == Place::Answer { "" } else { format.answer_opener() };
            (Some(format!("{} {}", lark.markup(opener), lark.embed(answer)?)), lark.markup(format.opener()))
        }
        None => {
            let (answer, before_calls) = format.free_text_grammar(&mut lark);
            (Some(answer), before_calls)
        }
    };
    let mut bodies = Vec::from_iter(answer);
    if !tools.is_empty() {
        bodies.push(format!("{before_calls} {}", format.calls_grammar(&mut lark, tools)?));
    }
    let thought = reasoning.map(|tags| {
        let space = if format.answer_opener().is_empty() { r"/\n{1,2}/?" } else { "" };
        let rest = format!("{} {space}", lark.text_until(ANY, tags.close));
        if syntax.place == Place::Reasoning { rest } else { format!("({} {rest})?", lark.markup(tags.open)) }
    });
    Ok(lark.finish(&format!("{} ({})", thought.unwrap_or_default(), bodies.join(" | "))))
}
