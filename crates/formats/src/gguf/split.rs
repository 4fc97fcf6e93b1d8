//! Opens a GGUF model from any of its shards.

use std::path::Path;

use super::Header;
use crate::tensor_index::TensorIndex;
use crate::weight_file::WeightFile;
use crate::{Error, Metadata, OpenOptions, Result};

/// A file name of the form `STEM-00002-of-00003.gguf`.
pub struct ShardName<'a> {
    /// What comes before the numbers.
    pub stem: &'a str,
    /// How many shards there are.
    pub count: usize,
}

impl<'a> ShardName<'a> {
    /// Reads a file name; `None` if it is not a shard's.
    pub fn parse(name: &'a str) -> Option<Self> {
        let number = |text: &str| text.parse::<usize>().ok().filter(|_| text.len() == 5);
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, place) = rest.rsplit_once('-')?;
        let count = number(count)?;
        (1..=count).contains(&number(place)?).then_some(Self { stem, count })
    }

    /// The names of all the shards, in order.
    pub fn all(&self) -> impl Iterator<Item = String> {
        (1..=self.count).map(|place| format!("{}-{place:05}-of-{:05}.gguf", self.stem, self.count))
    }
}

/// The version, metadata and tensors of the model that the file at `path` is, or is part of.
pub(crate) fn open(path: &Path, options: OpenOptions) -> Result<(u32, Metadata, TensorIndex)> {
    let file = WeightFile::open(path, options)?;
    let header = Header::read(&file)?;
    let mut index = TensorIndex::default();
    let count = split_key(&header, "split.count", path)?.unwrap_or(1);
    if count <= 1 {
        index.add(file, header.listing)?;
        return Ok((header.version, header.metadata, index));
    }

    let name = path.file_name().and_then(|name| ShardName::parse(name.to_str()?));
    let name = name.filter(|name| name.count == count).ok_or_else(|| {
        file.fault(format!(
            "is one of {count} shards, but the others cannot be found without a name like NAME-00001-of-{count:05}.gguf"
        ))
    })?;
    let declared_tensors = split_key(&header, "split.tensors.count", path)?;
    let mut first = None;
    for (place, shard_name) in name.all().enumerate() {
        let shard_path = path.with_file_name(shard_name);
        let number = place + 1;
        if !shard_path.exists() {
            return Err(Error::file(&shard_path, format!("is missing, and it is shard {number} of {count}")));
        }
        let shard = WeightFile::open(&shard_path, options)?;
        let header = Header::read(&shard)?;
        let key = |key| split_key(&header, key, &shard_path);
        if (key("split.no")?, key("split.count")?, key("split.tensors.count")?)
            != (Some(place), Some(count), declared_tensors)
        {
            return Err(shard
                .fault(format!("is not shard {number} of {count} of this model, whatever its name says")));
        }
        index.add(shard, header.listing)?;
        first.get_or_insert((header.version, header.metadata));
    }
    let found = index.infos().len();
    if let Some(declared) = declared_tensors.filter(|&declared| declared != found) {
        return Err(Error::damaged(
            path,
            format!("its shards hold {found} tensors, not the {declared} that it declares"),
        ));
    }
    let (version, metadata) = first.expect("there are at least two shards");
    Ok((version, metadata, index))
}

fn split_key(header: &Header, key: &str, path: &Path) -> Result<Option<usize>> {
    header.metadata.get(key).map_err(|error| Error::damaged(path, error))
}
