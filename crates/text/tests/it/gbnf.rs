//! GBNF means here what it means to llama.cpp.

use std::collections::BTreeSet;
use std::fs;

use chaski_text::{Constraint, Grammar, Tokenizer};
use proptest::prelude::*;

use crate::support::*;

fn compile(tokenizer: &Tokenizer, source: &str) -> Constraint {
    Constraint::new(tokenizer, &Grammar::Gbnf(source.into()))
        .unwrap_or_else(|error| panic!("{error}: {source}"))
}

fn check(source: &str, good: &[&str], bad: &[&str]) {
    let tokenizer = tiny("smollm");
    let constraint = compile(&tokenizer, source);
    good.iter().for_each(|text| assert!(fits(&constraint, &tokenizer, text), "{text:?} in {source}"));
    bad.iter().for_each(|text| assert!(!fits(&constraint, &tokenizer, text), "{text:?} in {source}"));
}

#[test]
fn the_public_grammars_hold() {
    let Some(folder) = cases("grammars") else { return };
    let cases: [(&str, &[&str], &[&str]); 5] = [
        ("arithmetic", &["1+a2 *(3-x)= 4\n", "(1)=y\n\n2=(3) \n"], &["1+=2\n", "1=2", "1=2+3\n"]),
        (
            "c",
            &["", "int f(char c){int intx = 1;returned = g(1, -x);while(a<=b){/* * */}// é\nreturn a;}"],
            &["int f(){int x=1;}", "void f(){}", "int f(){"],
        ),
        ("japanese", &["こんにちは、世界。 カタカナ"], &["hello", "世界 ", ""]),
        (
            "json",
            &["{}", "{\n  \"a\": [1.5e3, true , \"\\u00e9é\"],\n  \"b\": {}\n}"],
            &["[]", "{\"a\":01}", "{\"a\":  1}", "{\"a\":\"\n\"}"],
        ),
        ("list", &["- a\n- b - ü\n"], &["- a", "- \n", "- a\u{2028}b\n"]),
    ];
    assert_eq!(fs::read_dir(&folder).unwrap().count(), cases.len());
    for (name, good, bad) in cases {
        let source = fs::read_to_string(folder.join(format!("{name}.gbnf"))).unwrap();
        check(&source, good, bad);
        check(&format!("\u{FEFF}{}", source.replace('\n', "\r\n")), good, bad);
    }
}

#[test]
fn every_part_of_the_notation_is_read() {
    check(
        r#"root ::= "\x41\u00e9\U0001F999\"\\/" [\]\-a-c^] [^a] . # "note"#,
        &["Aé🦙\"\\/-b\n"],
        &["Aé🦙\"\\/db\n"],
    );
    check(
        r#"root ::= "a"{2} "b"{1,} "c"{,2} "d"{0} [+-]{ 1 , 2 }"#,
        &["aabbb+", "aabcc-+"],
        &["abc+", "aabccc+", "aabd+"],
    );
    check("root ::=\n  my-rule_1 |\n  \"\"\nmy-rule_1 ::= (\n \"a\" | \"b\"\n)+?", &["", "abba"], &["c"]);
    check("root ::= <|im_start|> !<|im_start|> \"a\"", &["<|im_start|>7a"], &["<|im_start|><|im_start|>a"]);
    check("root ::= root \"a\" | \"b\"", &["baa"], &["ab"]);
}

#[test]
fn a_repeat_gives_back_what_the_next_part_needs() {
    check(
        "root ::= word rest\nword ::= [a-z]+\nrest ::= \"s\" | \"(\" root \")\"",
        &["cats", "a(ss)"],
        &["s", "cat"],
    );
    check("root ::= (\"<\" | \"<=>\") tail\ntail ::= \"=\" root?", &["<=", "<=<=>="], &["<=>"]);
    check("root ::= \"é\"+ tail\ntail ::= \"è\" root?", &["ééèéè"], &["è"]);
}

#[test]
fn errors_name_the_rule_and_the_line() {
    let nested = format!("root ::= {}", "(".repeat(100_000));
    for (source, cause) in [
        ("root ::= thing", "the rule \"thing\" is not defined"),
        ("start ::= \"a\"", "the rule \"root\" is not defined"),
        ("root ::= a\na ::= [z-a]", "out of order (line 2, in the rule \"a\")"),
        ("root ::= \"a", "expected a closing quote before the end"),
        ("root ::= (\"a\"\nb ::= \"b\"", "expected \")\""),
        ("root = \"a\"", "expected \"::=\""),
        ("root ::= \"\\q\"", "\\q is not an escape"),
        ("root ::= \"\\uD800\"", "a character's code"),
        ("root ::= \"a\"{99999999999}", "not a count"),
        ("root ::= <nothing>", "<nothing> is not a token"),
        ("root ::= \"a\" root", "the rule \"root\" never ends"),
        (&nested, "nested"),
    ] {
        let message =
            Constraint::new(&tiny("smollm"), &Grammar::Gbnf(source.into())).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

const LONGEST: usize = 5;

#[derive(Clone, Debug)]
enum Part {
    Text(&'static str),
    Class,
    Rule(usize),
    Pair(Box<Part>, Box<Part>),
    Either(Box<Part>, Box<Part>),
    Repeat(Box<Part>, usize, Option<usize>),
}

type Texts = BTreeSet<String>;

fn joined(left: &Texts, right: &Texts) -> Texts {
    left.iter()
        .flat_map(|a| right.iter().filter(|b| a.len() + b.len() <= LONGEST).map(move |b| format!("{a}{b}")))
        .collect()
}

impl Part {
    fn source(&self) -> String {
        match self {
            Self::Text(text) => format!("{text:?}"),
            Self::Class => "[ab]".into(),
            Self::Rule(index) => ["root", "other"][*index].into(),
            Self::Pair(a, b) => format!("{} {}", a.source(), b.source()),
            Self::Either(a, b) => format!("({} | {})", a.source(), b.source()),
            Self::Repeat(item, min, max) => {
                format!("({}){{{min},{}}}", item.source(), max.map(|max| max.to_string()).unwrap_or_default())
            }
        }
    }

    /// Its short texts, by the definition of each operator.
    fn texts(&self, rules: &[Texts; 2]) -> Texts {
        match self {
            Self::Text(text) => [text.to_string()].into(),
            Self::Class => ["a".into(), "b".into()].into(),
            Self::Rule(index) => rules[*index].clone(),
            Self::Pair(a, b) => joined(&a.texts(rules), &b.texts(rules)),
            Self::Either(a, b) => &a.texts(rules) | &b.texts(rules),
            Self::Repeat(item, min, max) => {
                let item = item.texts(rules);
                let powers =
                    std::iter::successors(Some([String::new()].into()), |power| Some(joined(power, &item)));
                powers.take(max.unwrap_or(LONGEST) + 1).skip(*min).flatten().collect()
            }
        }
    }
}

fn parts() -> impl Strategy<Value = Part> {
    let texts = prop::sample::select(&["", "a", "b", "ab", "ba", "aab"][..]).prop_map(Part::Text);
    let leaves = prop_oneof![4 => texts, 1 => Just(Part::Class), 2 => (0..2usize).prop_map(Part::Rule)];
    leaves.prop_recursive(4, 12, 2, |part| {
        let counts = prop::sample::select(&[(0, None), (1, None), (0, Some(1)), (2, Some(3))][..]);
        prop_oneof![
            3 => (part.clone(), part.clone()).prop_map(|(a, b)| Part::Pair(a.into(), b.into())),
            1 => (part.clone(), part.clone()).prop_map(|(a, b)| Part::Either(a.into(), b.into())),
            2 => (part, counts).prop_map(|(item, (min, max))| Part::Repeat(item.into(), min, max)),
        ]
    })
}

#[test]
fn random_grammars_allow_exactly_their_texts() {
    let tokenizer = tiny("smollm");
    let all = Part::Repeat(Part::Class.into(), 0, None).texts(&Default::default());
    proptest!(seeded(), |(bodies in [parts(), parts()])| {
        let bodies = bodies.map(|body| Part::Either(body.into(), Part::Text("b").into()));
        let mut rules: [Texts; 2] = Default::default();
        loop {
            let grown = [0, 1].map(|index| bodies[index].texts(&rules));
            if std::mem::replace(&mut rules, grown) == rules {
                break;
            }
        }
        let source = format!("root ::= {}\nother ::= {}", bodies[0].source(), bodies[1].source());
        let constraint = compile(&tokenizer, &source);
        let allowed = all.iter().filter(|text| fits(&constraint, &tokenizer, text));
        prop_assert_eq!(&allowed.cloned().collect::<Texts>(), &rules[0], "{}", source);
    });
}
