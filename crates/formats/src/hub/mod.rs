//! Getting a model from the Hugging Face hub, through its cache.

mod cache;
mod choose;
mod client;
mod download;
mod headers;
mod listing;
mod name;
mod settings;

use std::path::{Path, PathBuf};

use self::cache::RepoCache;
use self::choose::{Choice, choose};
use self::client::{Client, Failure};
use self::download::Download;
use self::listing::{Listing, RemoteFile};
pub(crate) use self::name::HubName;
pub use self::settings::HubSettings;
use crate::companion::head_among;
use crate::folder::{self, SHARD_INDEX, Weights};
use crate::{Error, LocateOptions, Located, Need, Progress, Result};

/// With a `scratch` folder, a model that is not cached is put there with only its weights' headers.
pub(crate) fn get(
    name: &HubName,
    options: &LocateOptions,
    scratch: Option<&Path>,
    progress: &mut dyn Progress,
) -> Result<Located> {
    let LocateOptions { need, refresh, ref hub } = *options;
    let cache = RepoCache::new(&hub.cache, name.repo);
    let from_cache = |listing: Listing| {
        Gatherer { cache: &cache, listing: &listing, client: None }.gather(name.quant, need, &mut ()).ok()
    };
    if !refresh && let Some(located) = cache.saved_listing().and_then(from_cache) {
        return Ok(located);
    }

    let client = Client::new(hub, name.repo);
    let listing = match hub.offline {
        true => Err(Failure::Lasting("HF_HUB_OFFLINE forbids downloading it".into())),
        false => client.listing(),
    };
    let listing = match listing {
        Ok(listing) => listing,
        Err(failure) => {
            // Only as a last resort, since a snapshot that another program made may lack side files.
            let may_use_cache = hub.offline || !refresh;
            let cached = may_use_cache.then(|| cache.snapshots().into_iter().find_map(from_cache)).flatten();
            let not_found =
                |problem| Error::file(Path::new(name.typed), format!("does not exist here, and {problem}"));
            return cached.ok_or_else(|| failure.into_error(not_found));
        }
    };
    let gatherer = Gatherer { cache: &cache, listing: &listing, client: Some(&client) };
    let describe =
        |failure: Failure| failure.into_error(|problem| Error::Hub { name: name.typed.to_owned(), problem });
    if let Some(scratch) = scratch {
        return gatherer.gather_headers(&client, name.quant, scratch, progress).map_err(describe);
    }
    let located = gatherer.gather(name.quant, need, progress).map_err(describe)?;
    // Last, so that a broken update leaves the old version in use.
    cache.save_listing(listing)?;
    Ok(located)
}

impl Failure {
    fn into_error(self, describe: impl FnOnce(String) -> Error) -> Error {
        match self {
            Self::Passing(problem) | Self::Lasting(problem) => describe(problem),
            Self::Local(error) => error,
        }
    }
}

/// Brings the files that a request needs into one commit's snapshot.
struct Gatherer<'a> {
    cache: &'a RepoCache,
    listing: &'a Listing,
    /// Without one, only what is cached will do.
    client: Option<&'a Client<'a>>,
}

impl Gatherer<'_> {
    /// The files that a request needs, and the model's place once they are in `folder`.
    fn select(
        &self,
        quant: Option<&str>,
        need: Need,
        folder: &Path,
        progress: &mut dyn Progress,
    ) -> Result<(Vec<String>, Located), Failure> {
        let paths: Vec<&str> = self.listing.files.keys().map(String::as_str).collect();
        Ok(match choose(&paths, quant, need).map_err(Failure::Lasting)? {
            Choice::Gguf(mut names) => {
                let path = folder.join(&names[0]);
                let head = head_among(Path::new(&names[0]), paths.iter()).filter(|_| need == Need::Weights);
                names.extend(head.map(|&head| head.to_owned()));
                (names, Located { path, quantize: None })
            }
            Choice::Folder { side_files, weights, quantize } => {
                let mut names: Vec<String> = side_files.into_iter().map(str::to_owned).collect();
                names.extend(self.weight_files(weights, progress)?);
                (names, Located { path: folder.to_owned(), quantize })
            }
        })
    }

    fn gather(
        &self,
        quant: Option<&str>,
        need: Need,
        progress: &mut dyn Progress,
    ) -> Result<Located, Failure> {
        let snapshot = self.cache.snapshot(&self.listing.commit);
        let (names, located) = self.select(quant, need, &snapshot, progress)?;
        // Every name is checked before any is downloaded, and all are downloaded before any is linked,
        // so that an interruption cannot leave a snapshot with half of its shards.
        let remotes = names.iter().map(|name| self.remote(name)).collect::<Result<Vec<_>, _>>()?;
        for name in &names {
            self.fetch(name, progress)?;
        }
        for (name, remote) in names.iter().zip(remotes) {
            if !is_whole(&snapshot.join(name), remote) {
                self.cache.link(&self.listing.commit, name, checksum(name, remote)?)?;
            }
        }
        Ok(located)
    }

    fn weight_files(&self, weights: Weights, progress: &mut dyn Progress) -> Result<Vec<String>, Failure> {
        Ok(match weights {
            Weights::Absent => Vec::new(),
            Weights::Single(name) => vec![name.to_owned()],
            Weights::Sharded => {
                let mut names = folder::shard_names(&self.fetch(SHARD_INDEX, progress)?)?;
                names.push(SHARD_INDEX.to_owned());
                names
            }
        })
    }

    fn remote(&self, name: &str) -> Result<&RemoteFile, Failure> {
        if !folder::stays_inside(name) {
            return Err(Failure::Lasting(format!("its file name {name:?} leads outside the cache")));
        }
        self.listing.files.get(name).ok_or_else(|| Failure::Lasting(format!("its shard {name} is missing")))
    }

    /// Where the file's contents are, once downloaded if need be.
    fn fetch(&self, name: &str, progress: &mut dyn Progress) -> Result<PathBuf, Failure> {
        let (remote, commit) = (self.remote(name)?, &self.listing.commit);
        let linked = self.cache.snapshot(commit).join(name);
        if is_whole(&linked, remote) {
            return Ok(linked);
        }
        let checksum = checksum(name, remote)?;
        let blob = self.cache.blob(checksum);
        if !is_whole(&blob, remote) {
            let client = self.client.ok_or_else(|| Failure::Lasting(format!("{name} is not cached")))?;
            let on_wait =
                || progress.note(&format!("waiting for another process that is downloading {name}"));
            let _lock = self.cache.lock(checksum, on_wait)?;
            if !is_whole(&blob, remote) {
                Download { client, commit, name, remote }.run(&blob, progress)?;
            }
        }
        Ok(blob)
    }
}

fn checksum<'a>(name: &str, remote: &'a RemoteFile) -> Result<&'a str, Failure> {
    remote.checksum().ok_or_else(|| {
        Failure::Lasting(format!(
            "the hub gives no checksum for {name}; if it is gated, accept its terms and set HF_TOKEN"
        ))
    })
}

fn is_whole(path: &Path, remote: &RemoteFile) -> bool {
    path.metadata().is_ok_and(|status| status.is_file() && status.len() == remote.size)
}
