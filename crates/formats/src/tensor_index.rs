//! The tensors of all a model's files, by name, each checked against its file.

use std::collections::HashMap;
use std::sync::Arc;

use crate::weight_file::WeightFile;
use crate::{Error, Result, Tensor, WeightType};

/// What a file's header says about one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    /// Its name in the file.
    pub name: String,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
    /// The name of its type, supported or not.
    pub type_name: String,
    /// Its type, if supported.
    pub weight_type: Option<WeightType>,
    /// Its size. For an unsupported GGUF type this includes the padding after it.
    pub bytes: usize,
    pub(crate) offset: usize,
}

/// The tensors that one file claims to hold.
pub(crate) struct Listing {
    pub header_len: usize,
    pub tensors: Vec<TensorInfo>,
}

pub(crate) struct Shard {
    pub file: Arc<WeightFile>,
    pub header_len: usize,
}

#[derive(Default)]
pub(crate) struct TensorIndex {
    shards: Vec<Shard>,
    infos: Vec<TensorInfo>,
    /// Positions in `shards` and `infos`.
    places: HashMap<String, (usize, usize)>,
}

impl TensorIndex {
    pub fn add(&mut self, file: WeightFile, listing: Listing) -> Result<()> {
        check_extents(&file, &listing.tensors)?;
        for info in listing.tensors {
            if let Some((shard, _)) =
                self.places.insert(info.name.clone(), (self.shards.len(), self.infos.len()))
            {
                let name = info.name;
                return Err(match self.shards.get(shard) {
                    Some(other) => {
                        file.fault(format!("repeats the tensor {name:?} of {}", other.file.path.display()))
                    }
                    None => Error::damaged(&file.path, format!("the tensor {name:?} appears twice")),
                });
            }
            self.infos.push(info);
        }
        self.shards.push(Shard { file: Arc::new(file), header_len: listing.header_len });
        Ok(())
    }

    pub fn shards(&self) -> &[Shard] {
        &self.shards
    }

    pub fn infos(&self) -> &[TensorInfo] {
        &self.infos
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let Some(&(shard, place)) = self.places.get(name) else { return Ok(None) };
        let (file, info) = (&self.shards[shard].file, &self.infos[place]);
        let weight_type = info.weight_type.ok_or_else(|| {
            file.fault(format!("stores {name} in the weight type {}, which is not supported", info.type_name))
        })?;
        Ok(Some(Tensor::stored(name, &info.shape, weight_type, file.clone(), info.offset)))
    }
}

/// Tensors may not overlap, or a small file could ask for any amount of memory.
fn check_extents(file: &WeightFile, tensors: &[TensorInfo]) -> Result<()> {
    let mut in_order: Vec<&TensorInfo> = tensors.iter().collect();
    in_order.sort_unstable_by_key(|tensor| (tensor.offset, tensor.bytes));
    if let Some(cut) = in_order.iter().find(|tensor| tensor.offset.saturating_add(tensor.bytes) > file.len) {
        return Err(file.cut_short(format!("the tensor {:?} does", cut.name)));
    }
    match in_order.windows(2).find(|pair| pair[0].offset + pair[0].bytes > pair[1].offset) {
        Some([a, b]) => {
            Err(Error::damaged(&file.path, format!("the tensors {:?} and {:?} overlap", a.name, b.name)))
        }
        _ => Ok(()),
    }
}
