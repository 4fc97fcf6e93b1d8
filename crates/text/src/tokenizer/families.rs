//! What each `tokenizer.ggml.pre` name stands for. The patterns are the publishers' own, from their
//! `tokenizer.json` files.

use bitcannon::regexes::{CL100K, DEEPSEEK_CJK, DEEPSEEK_NUM, GPT2, KIMI_K2, O200K, QWEN35, TEKKEN};
use tokenizers::SplitDelimiterBehavior::{Contiguous, Isolated};
use tokenizers::pipeline::PreTokenizer;
use tokenizers::pre_tokenizers::{Digits, Punctuation, Sequence, Split, SplitPattern};

use self::Step::{EachDigit, Known, PunctuationRuns, Regex};
use super::rules::Rules;
use super::vocabulary::Vocabulary;
use crate::{Error, Result};

/// One pass that cuts the pieces of the pass before it.
#[derive(PartialEq)]
enum Step {
    /// A pattern that `tokenizers` runs without compiling it, recognised by its exact text.
    Known(&'static str),
    Regex(&'static str),
    EachDigit,
    PunctuationRuns,
}

/// The rules shared by some byte-level BPE vocabularies.
pub(super) struct Family {
    names: &'static [&'static str],
    steps: &'static [Step],
    pub nfc: bool,
    /// Whether the digits that its steps leave single are then joined in threes, from the right.
    pub thousands: bool,
    /// `ignore_merges`: a word that is a token is never built from merges.
    pub whole_words: bool,
    pub adds_bos: bool,
}

const PLAIN: Family = Family {
    names: &[],
    steps: &[Known(GPT2)],
    nfc: false,
    thousands: false,
    whole_words: false,
    adds_bos: false,
};
const TIKTOKEN: Family = Family { steps: &[Known(CL100K)], whole_words: true, ..PLAIN };

const FAMILIES: &[Family] = &[
    Family { names: &["gpt-2", "phi-2", "roberta-bpe", "jina-v2-code", "jais", "mellum"], ..PLAIN },
    Family { names: &["gigachat", "a.x-4.0", "trillion", "granite-docling"], ..PLAIN },
    Family { names: &["mpt", "olmo", "modern-bert"], nfc: true, ..PLAIN },
    Family {
        names: &["smollm", "starcoder", "refact", "codeshell"],
        steps: &[EachDigit, Known(GPT2)],
        ..PLAIN
    },
    Family { names: &["command-r"], steps: &[EachDigit, Known(GPT2)], nfc: true, ..PLAIN },
    Family { names: &["llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"], adds_bos: true, ..TIKTOKEN },
    Family { names: &["midm-2.0", "jina-v5-nano"], adds_bos: true, ..TIKTOKEN },
    Family { names: &["smaug-bpe", "glm4", "glm5"], ..TIKTOKEN },
    Family { names: &["dbrx", "chatglm-bpe"], steps: &[Known(CL100K)], ..PLAIN },
    Family { names: &["gpt-4o", "llama4"], steps: &[Known(O200K)], ..TIKTOKEN },
    Family { names: &["tekken", "pixtral"], steps: &[Known(TEKKEN)], adds_bos: true, ..TIKTOKEN },
    Family { names: &["tekken-num3"], steps: &[Known(TEKKEN)], thousands: true, adds_bos: true, ..TIKTOKEN },
    Family { names: &["kanana2"], steps: &[Known(O200K)], ..PLAIN },
    Family { names: &["kimi-k2"], steps: &[Known(KIMI_K2)], ..TIKTOKEN },
    Family { names: &["qwen2", "deepseek-r1-qwen"], steps: &[Known(QWEN2)], nfc: true, ..PLAIN },
    Family { names: &["qwen35"], steps: &[Known(QWEN35)], nfc: true, ..PLAIN },
    Family { names: &["stablelm2", "megrez", "kormo", "f2llmv2"], steps: &[Known(QWEN2)], ..PLAIN },
    Family { names: &["bloom", "poro-chat", "gpt3-finnish"], steps: &[Regex(BLOOM)], ..PLAIN },
    Family { names: &["viking"], steps: &[Regex(BLOOM), EachDigit], ..PLAIN },
    Family {
        names: &["falcon"],
        steps: &[PunctuationRuns, Known(GPT2), Regex("[0-9]+"), Regex("[0-9]{3}")],
        ..PLAIN
    },
    Family {
        names: &["deepseek-v3", "joyai-llm"],
        steps: &[Known(DEEPSEEK_NUM), Known(DEEPSEEK_CJK), Known(DEEPSEEK_WORDS)],
        ..PLAIN
    },
    Family {
        names: &["deepseek-coder"],
        steps: &[
            Regex(r"[\r\n]"),
            Regex(r"\s?\p{L}+"),
            Regex(r"\s?\p{P}+"),
            Regex(DEEPSEEK_SCRIPTS),
            EachDigit,
        ],
        ..PLAIN
    },
    Family {
        names: &["deepseek-llm"],
        steps: &[
            Regex(r"[\r\n]"),
            Regex(DEEPSEEK_LETTERS),
            Regex(r"\s?[!-/:-~\u{FF01}-\u{FF0F}\u{FF1A}-\u{FF5E}\u{2018}-\u{201F}\u{3000}-\u{3002}]+"),
            Regex(r"\s+$"),
            Regex(DEEPSEEK_SCRIPTS),
            EachDigit,
        ],
        ..PLAIN
    },
];

const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
/// Recognised only with the line breaks written as themselves.
const DEEPSEEK_WORDS: &str = concat!(
    r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"##,
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
);
const BLOOM: &str = r" ?[^(\s|.,!?\u{2026}\u{3002}\u{FF0C}\u{3001}\u{964}\u{6D4}\u{60C})]+";
const DEEPSEEK_SCRIPTS: &str = r"[\u{800}-\u{9FA5}\u{AC00}-\u{D7FF}]+";
const DEEPSEEK_LETTERS: &str = concat!(
    r"\s?[A-Za-z\u{B5}\u{C0}-\u{D6}\u{D8}-\u{F6}\u{F8}-\u{1BA}\u{1BC}-\u{1BF}\u{1C4}-\u{293}",
    r"\u{295}-\u{2AF}\u{370}-\u{373}\u{376}\u{377}\u{37B}-\u{37D}\u{37F}\u{386}\u{388}-\u{38A}\u{38C}",
    r"\u{38E}-\u{3A1}\u{3A3}-\u{3F5}\u{3F7}-\u{481}\u{48A}-\u{52F}\u{531}-\u{556}\u{10A0}-\u{10C5}",
    r"\u{13A0}-\u{13F5}\u{13F8}-\u{13FD}\u{1C90}-\u{1CBA}\u{1CBD}-\u{1CBF}\u{1D00}-\u{1D2B}",
    r"\u{1D6B}-\u{1D77}\u{1D79}-\u{1D9A}\u{1E00}-\u{1F15}\u{1F18}-\u{1F1D}\u{1F20}-\u{1F45}",
    r"\u{1F48}-\u{1F4D}\u{1F50}-\u{1F57}\u{1F59}\u{1F5B}\u{1F5D}\u{1F5F}-\u{1F7D}\u{1F80}-\u{1FB4}",
    r"\u{1FB6}-\u{1FBC}\u{1FBE}\u{1FC2}-\u{1FC4}\u{1FC6}-\u{1FCC}\u{1FD0}-\u{1FD3}\u{1FD6}-\u{1FDB}",
    r"\u{1FE0}-\u{1FEC}\u{1FF2}-\u{1FF4}\u{1FF6}-\u{1FFC}\u{2102}\u{2107}\u{210A}-\u{2113}\u{2115}",
    r"\u{2119}-\u{211D}\u{2124}\u{2126}\u{2128}\u{212A}-\u{212D}\u{212F}-\u{2134}\u{2139}\u{213C}-\u{213F}",
    r"\u{2145}-\u{2149}\u{214E}\u{2183}\u{2184}\u{2C00}-\u{2C7B}\u{2C7E}-\u{2CE4}\u{2CEB}-\u{2CEE}\u{2CF2}",
    r"\u{2CF3}\u{A640}-\u{A66D}\u{A680}-\u{A69B}\u{A722}-\u{A76F}\u{A771}-\u{A787}\u{A78B}-\u{A78E}",
    r"\u{AB70}-\u{ABBF}\u{FB00}-\u{FB06}\u{FB13}-\u{FB17}\u{FF21}-\u{FF3A}\u{FF41}-\u{FF5A}",
    r"\u{10400}-\u{1044F}\u{104B0}-\u{104D3}\u{104D8}-\u{104FB}\u{10C80}-\u{10CB2}\u{10CC0}-\u{10CF2}",
    r"\u{118A0}-\u{118DF}\u{1E900}-\u{1E943}]+",
);

/// A text that no two families with different steps cut alike.
pub(super) const PROBE: &str = " Hello, World! It's 1234567 o'clock; DON'T   camelCase x2 (a_b)/\n/c ?!\r\n\n\t\
    cafe\u{301} café ﬁn Ωμέγα мир שלום नमस्ते 日本語のabc、한글。 ½ ٣٤٥٦ $+= 🦙  \n  end  ";

impl Family {
    /// The name and family whose steps cut text as `rules` do. Of several, the one that fits best.
    pub fn recognise(
        rules: &Rules,
        whole_words: bool,
        nfc: bool,
        architecture: &str,
    ) -> Result<Option<(&'static str, &'static Self)>> {
        let (words, mut alike) = (rules.words(PROBE)?.collect::<Vec<_>>(), Vec::new());
        for family in FAMILIES.iter().filter(|family| family.whole_words == whole_words) {
            if family.cut(PROBE)? == words {
                alike.extend(family.names.iter().map(|&name| (name, family)));
            }
        }
        Ok(alike.into_iter().min_by_key(|(name, family)| (family.nfc != nfc, *name != architecture)))
    }

    fn cut<'a>(&self, text: &'a str) -> Result<Vec<&'a str>> {
        let rules = Rules::new(Vec::new(), None, self.pre_tokenizer()?, self.thousands, Default::default())?;
        Ok(rules.words(text)?.collect())
    }

    pub fn named(name: &str) -> Result<&'static Self> {
        (FAMILIES.iter().find(|family| family.names.contains(&name)))
            .ok_or_else(|| Error::Unsupported { what: "pre-tokenizer", name: name.into() })
    }

    /// The family of a file from before `tokenizer.ggml.pre` was written.
    pub fn infer(architecture: &str, vocabulary: &Vocabulary) -> Result<&'static Self> {
        let has = |spelling| vocabulary.id(spelling).is_some();
        Self::named(match architecture {
            "bloom" | "codeshell" | "command-r" | "dbrx" | "falcon" | "refact" | "qwen35" => architecture,
            "starcoder" | "starcoder2" => "starcoder",
            "qwen" | "qwen2" | "qwen2moe" | "qwen3" | "qwen3moe" => "qwen2",
            "stablelm" if has("<|reg0|>") => "stablelm2",
            "gptneox" | "mpt" | "olmo" | "stablelm" => "mpt",
            _ if has("<|begin_of_text|>") => "llama-bpe",
            _ if has("<｜fim▁hole｜>") && architecture == "llama" => "deepseek-coder",
            _ if has("<｜begin▁of▁sentence｜>") => "deepseek-llm",
            _ => "gpt-2",
        })
    }

    pub fn pre_tokenizer(&self) -> Result<PreTokenizer> {
        let pattern = |text: &str| SplitPattern::Regex(text.into());
        let steps = self.steps.iter().map(|step| match step {
            Known(text) => Split::native(pattern(text), Isolated, false).map(PreTokenizer::Split),
            Regex(text) => Split::new(pattern(text), Isolated, false).map(PreTokenizer::Split),
            EachDigit => Ok(PreTokenizer::Digits(Digits::new(true))),
            PunctuationRuns => Ok(PreTokenizer::Punctuation(Punctuation::new(Contiguous))),
        });
        let steps = steps.collect::<tokenizers::Result<_>>().map_err(Error::bad_tokenizer)?;
        Ok(PreTokenizer::Sequence(Sequence::new(steps)))
    }
}

#[cfg(test)]
mod tests {
    use tokenizers::pipeline::PreTokenize;

    use super::*;

    #[test]
    fn the_probe_tells_the_families_apart() {
        let cuts: Vec<_> = FAMILIES.iter().map(|family| (family, family.cut(PROBE).unwrap())).collect();
        for ((a, a_words), (b, b_words)) in cuts.iter().flat_map(|a| cuts.iter().map(move |b| (a, b))) {
            let same_rules = (a.steps, a.thousands) == (b.steps, b.thousands);
            assert_eq!(a_words == b_words, same_rules, "{:?} and {:?}", a.names, b.names);
        }
    }

    /// A `Known` pattern that `tokenizers` does not recognise fails only when it is run.
    #[test]
    fn every_family_cuts_text_and_keeps_all_of_it() {
        let text = "It's 2024,  世界!\n";
        for family in FAMILIES {
            let mut spans = Vec::new();
            family.pre_tokenizer().unwrap().pre_tokenize(text, &mut Default::default(), &mut spans).unwrap();
            assert!(spans.len() > 3, "{:?}", family.names);
            assert_eq!(spans.iter().map(|span| &text[span.range()]).collect::<String>(), text);
        }
    }
}
