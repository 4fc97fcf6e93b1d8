//! Hub names: `owner/repo[:QUANT]`.

/// The hub's own limit on each half of a name.
const MAX_PART_BYTES: usize = 96;

pub(crate) struct HubName<'a> {
    /// As the user wrote it.
    pub typed: &'a str,
    /// `owner/repo`, safe in a path and in a URL.
    pub repo: &'a str,
    /// A quantisation or a GGUF file's name; only ever compared with the repository's names.
    pub quant: Option<&'a str>,
}

impl<'a> HubName<'a> {
    /// `None` for anything that reads as a path, so that a mistyped one is reported as a path.
    pub fn parse(typed: &'a str) -> Option<Self> {
        let name = typed.trim();
        let address = name.strip_prefix("https://").unwrap_or(name);
        let on_site = ["huggingface.co/", "hf.co/"].iter().find_map(|site| address.strip_prefix(site));
        let name = on_site.map_or(name, |name| name.trim_end_matches('/'));
        let (repo, quant) = name.split_once(':').map_or((name, None), |(repo, quant)| (repo, Some(quant)));
        let (owner, model) = repo.split_once('/')?;
        let is_file =
            [".gguf", ".safetensors", ".bin"].iter().any(|ending| model.to_lowercase().ends_with(ending));
        let is_name =
            is_valid(owner) && is_valid(model) && (!is_file || quant.is_some() || on_site.is_some());
        is_name.then_some(Self { typed, repo, quant: quant.filter(|quant| !matches!(*quant, "" | "latest")) })
    }
}

fn is_valid(part: &str) -> bool {
    (1..=MAX_PART_BYTES).contains(&part.len())
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && !part.starts_with(['.', '-'])
        && !part.ends_with(['.', '-'])
        && !part.contains("..")
        && !part.contains("--")
}
