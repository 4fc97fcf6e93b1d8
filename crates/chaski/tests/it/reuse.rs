//! The engine's prefix cache: what it reuses, and that reuse changes nothing.

use chaski::{Chat, Completion, Engine, Message, Model, ModelOptions, Request};

use crate::support::{Brake, KINDS, alone, engine, ids, only, request, scripted, tokens, twin, twin_path};

/// Runs a request, checks it against its cold run, and gives how many tokens it reused.
fn reused(engine: &Engine, request: Request) -> usize {
    let warm = engine.generate(request.clone()).unwrap();
    assert_eq!(warm.tokens, alone(engine.model(), request).tokens);
    warm.finish.usage.cached_tokens
}

#[test]
fn one_request_alone_among_seven_others_and_warm() {
    for name in KINDS {
        let (model, ours) = (twin(name), request(&tokens(0, 90), 12));
        let (expected, engine) = (alone(&model, ours.clone()), engine(&model, |_| {}));
        let brake = Brake::on(&engine);
        let others: Vec<_> = (1..8)
            .map(|seed| engine.submit(request(&tokens(seed, 20 * seed as usize), 20)).unwrap())
            .collect();
        let among = engine.submit(ours.clone()).unwrap();
        drop(brake);
        assert_eq!(only(among).tokens, expected.tokens, "{name}");
        assert_eq!(reused(&engine, ours), 89, "{name}");
        drop(others);
    }
}

#[test]
fn a_prompt_again_a_prefix_of_it_and_an_empty_one() {
    let (engine, prompt) = (engine(&twin("llama"), |_| {}), tokens(0, 150));
    let counts = [150, 150, 77, 1, 0].map(|len| reused(&engine, request(&prompt[..len], 5)));
    assert_eq!(counts, [0, 149, 76, 0, 0]);
    let bos = engine.model().tokenizer().bos().unwrap();
    assert_eq!(engine.submit(Request::new("")).unwrap().prompt(), [bos]);
}

#[test]
fn reuse_is_exact_to_the_token() {
    let (engine, first) = (engine(&twin("llama"), |_| {}), tokens(0, 200));
    let reply = ids(&engine.generate(request(&first, 10)).unwrap());
    for shared in [1, 63, 64, 65, 131] {
        assert_eq!(reused(&engine, request(&[&first[..shared], &[5; 9]].concat(), 3)), shared);
    }
    // The reply's last token never ran.
    assert_eq!(reused(&engine, request(&[&first[..], &reply, &[5]].concat(), 3)), 209);
}

#[test]
fn an_early_prefix_or_an_edit_in_the_middle_equals_its_cold_run() {
    for name in ["gemma3", "gemma4", "qwen35", "lfm2"] {
        let (engine, first) = (engine(&twin(name), |_| {}), tokens(0, 300));
        reused(&engine, request(&first, 4));
        assert_eq!(reused(&engine, request(&[&first[..10], &[5; 30]].concat(), 4)), 0, "{name}");
        let mut edited = first.clone();
        for (token, expected) in [(5, 0..11), (6, 150..151)] {
            edited[150] = token;
            assert!(expected.contains(&reused(&engine, request(&edited, 4))), "{name}");
        }
    }
}

/// Like Qwen's: a reply opens with a thought, which is dropped from the history.
const THINKING: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{{ '<think>' }}{% endif %}";

fn shared_len(left: &[u32], right: &[u32]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

#[test]
fn a_next_turn_recomputes_only_what_changed_even_without_the_reasoning() {
    for name in KINDS {
        let options = ModelOptions {
            chat_template: Some(THINKING.into()),
            threads: Some(1),
            ..ModelOptions::default()
        };
        let model = Model::load_with(twin_path(name), &options).unwrap();
        let engine = engine(&model, |_| {});
        let encode = |messages: &[Message]| {
            model.chat_template().unwrap().encode(model.tokenizer(), &Chat::new(messages.to_vec())).unwrap()
        };
        let ask = |messages: &[Message]| {
            reused(&engine, Request { prompt: Chat::new(messages.to_vec()).into(), ..request(&[], 120) })
        };

        let system =
            Message::system("Carry each message to the next post, and add nothing to it. ".repeat(3));
        let mut chat = vec![system.clone(), Message::user("Who took the message to the sea? ".repeat(4))];
        assert_eq!(ask(&chat), 0);
        for question in ["And then?", "Why?"] {
            let before = encode(&chat);
            chat.extend([Message::assistant("A runner did."), Message::user(question)]);
            assert_eq!(ask(&chat), shared_len(&before, &encode(&chat)), "{name}");
        }
        let other = [system, Message::user("Something else.")];
        assert_eq!(ask(&other), shared_len(&encode(&chat), &encode(&other)), "{name}");
    }
}

#[test]
fn a_next_turn_that_keeps_the_reply_resumes_after_it() {
    for name in KINDS {
        let (model, prompt, reply) = (twin(name), tokens(0, 70), tokens(1, 130));
        let engine = engine(&model, |_| {});
        let written = ids(&engine.generate(scripted(&model, Request::new(prompt.clone()), &reply)).unwrap());
        assert_eq!(reused(&engine, request(&[prompt, written, tokens(2, 9)].concat(), 3)), 200, "{name}");
    }
}

#[test]
fn requests_that_arrive_together_share_their_prefix() {
    for name in KINDS {
        let (engine, shared) = (engine(&twin(name), |_| {}), tokens(0, 300));
        let brake = Brake::on(&engine);
        let submit = |own| engine.submit(request(&[&shared[..], &[own; 5]].concat(), 1)).unwrap();
        let streams = [4, 5, 6].map(submit);
        drop(brake);
        assert_eq!(streams.map(|stream| only(stream).finish.usage.cached_tokens), [0, 300, 300], "{name}");
        assert_eq!(engine.stats().computed_tokens, 1 + 300 + 3 * 5, "{name}");
    }
}

#[test]
fn samples_share_one_prompt_and_differ() {
    for name in KINDS {
        let (model, one) = (twin(name), request(&tokens(0, 200), 10));
        let engine = engine(&model, |options| options.parallel = Some(3));
        let samples = engine.submit(Request { samples: 5, ..one.clone() }).unwrap().completions().unwrap();
        assert_eq!(engine.stats().computed_tokens, 199 + 5 * 10, "{name}");
        assert_eq!(samples[0].tokens, alone(&model, one).tokens);
        let texts: std::collections::BTreeSet<_> = samples.iter().map(ids).collect();
        assert_eq!(texts.len(), 5);
    }
}

#[test]
fn a_scope_reuses_only_its_own() {
    let engine = engine(&twin("llama"), |_| {});
    let counts = ["a", "b", "", "a"]
        .map(|scope| reused(&engine, Request { scope: scope.into(), ..request(&tokens(0, 80), 2) }));
    assert_eq!(counts, [0, 0, 0, 79]);
}

#[test]
fn what_is_kept_stays_under_its_cap_and_can_be_cleared() {
    let cap = 100_000;
    let engine = engine(&twin("llama"), |options| options.reuse_bytes = Some(cap));
    for seed in 0..12 {
        engine.generate(request(&tokens(seed, 200), 1)).unwrap();
        assert!((1..=cap).contains(&engine.stats().kept_bytes));
    }
    assert_eq!([11, 0].map(|seed| reused(&engine, request(&tokens(seed, 200), 1)) > 0), [true, false]);
    engine.clear_cache().unwrap();
    assert_eq!((engine.stats().kept_bytes, engine.stats().cache_bytes), (0, 0));
}

#[test]
fn a_sample_that_is_set_aside_resumes_with_the_same_result() {
    for name in KINDS {
        let model = twin(name);
        let engine = engine(&model, |options| (options.context, options.parallel) = (Some(640), Some(4)));
        let requests = [0, 1, 2, 3].map(|seed| request(&tokens(seed, 30), 600));
        let brake = Brake::on(&engine);
        let streams = requests.clone().map(|request| engine.submit(request).unwrap());
        drop(brake);
        let crowded: [Completion; 4] = streams.map(only);
        assert!(engine.stats().set_aside > 0, "{name}");
        for (completion, request) in crowded.iter().zip(requests) {
            assert_eq!(completion.tokens, alone(&model, request).tokens, "{name}");
        }
    }
}
