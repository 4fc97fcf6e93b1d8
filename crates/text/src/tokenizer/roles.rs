//! Which tokens have a job. Files often leave this unsaid, so well-known spellings count too.

use super::vocabulary::{Kind, Vocabulary};

const TURN_ENDS: &[&str] = &[
    "</s>",
    "<eos>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|EOT|>",
    "[EOT]",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "▁<EOT>",
];

const PREFIXES: &[&str] =
    &["<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "▁<PRE>", "<|code_prefix|>"];
const SUFFIXES: &[&str] =
    &["<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "▁<SUF>", "<|code_suffix|>"];
const MIDDLES: &[&str] =
    &["<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "▁<MID>", "<|code_middle|>"];
const REPOSITORIES: &[&str] = &["<|repo_name|>", "<repo_name>", "<reponame>"];
const FILE_SEPARATORS: &[&str] = &["<|file_sep|>", "<file_sep>"];
const PADS: &[&str] = &["<|fim_pad|>", "<fim_pad>", "<fim-pad>"];

/// The tokens of an infilling prompt: `prefix`, the text before, `suffix`, the text after, `middle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FillInMiddle {
    /// Opens the text before the gap.
    pub prefix: u32,
    /// Opens the text after the gap.
    pub suffix: u32,
    /// Asks for the gap.
    pub middle: u32,
    /// Opens a repository's name.
    pub repository: Option<u32>,
    /// Opens each of a repository's files.
    pub file_separator: Option<u32>,
}

pub(super) struct Roles {
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    pub ends: Vec<u32>,
    pub suppressed: Vec<u32>,
    pub fill_in_middle: Option<FillInMiddle>,
}

impl Roles {
    /// `declared` gives the id that the files state for a role, named as in GGUF.
    pub fn new(
        vocabulary: &Vocabulary,
        declared: impl Fn(&str) -> Option<u32>,
        declared_ends: &[u32],
        mut suppressed: Vec<u32>,
    ) -> Self {
        let control =
            |spelling: &str| vocabulary.id(spelling).filter(|&id| vocabulary.kind(id) == Kind::Control);
        let find = |role, known: &[&str]| {
            declared(role).or_else(|| known.iter().find_map(|text| vocabulary.id(text)))
        };
        let (repository, file_separator) = (find("fim_rep", REPOSITORIES), find("fim_sep", FILE_SEPARATORS));
        let markers = (
            find("fim_pre", PREFIXES).or(declared("prefix")),
            find("fim_suf", SUFFIXES).or(declared("suffix")),
            find("fim_mid", MIDDLES).or(declared("middle")),
        );
        let fill_in_middle = match markers {
            (Some(prefix), Some(suffix), Some(middle)) => {
                Some(FillInMiddle { prefix, suffix, middle, repository, file_separator })
            }
            _ => None,
        };

        let mut ends = declared_ends.to_vec();
        ends.extend(["eos", "eot", "eom"].into_iter().filter_map(&declared));
        ends.extend(TURN_ENDS.iter().copied().filter_map(control));
        ends.extend([find("fim_pad", PADS), repository, file_separator].into_iter().flatten());
        // In Harmony this ends one message of a reply, and elsewhere the whole reply.
        if control("<|return|>").is_none() {
            ends.extend(control("<|end|>"));
        }
        // GLM ends a reply by starting the next turn.
        if control("[gMASK]").is_some() {
            ends.extend(["<|user|>", "<|observation|>"].into_iter().filter_map(control));
        }
        for ids in [&mut ends, &mut suppressed] {
            ids.retain(|id| vocabulary.ids().contains(id));
            ids.sort_unstable();
            ids.dedup();
        }
        Self { bos: declared("bos"), eos: declared("eos"), ends, suppressed, fill_in_middle }
    }
}

/// Whether an added token is a control token that its file fails to mark as one, as DeepSeek's
/// `<｜User｜>` and Gemma's `<|tool_call>` and `<start_of_turn>` often are.
pub(super) fn looks_like_control(spelling: &str) -> bool {
    let inside = spelling.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    inside.is_some_and(|inside| inside.starts_with(['|', '｜']) || inside.ends_with(['|', '｜']))
        || ["<start_of_turn>", "<end_of_turn>"].contains(&spelling)
}
