//! The tensors of all a model's files, by name, each checked against its file.

use std::collections::HashMap;
use std::sync::Arc;

use crate::safetensors::{BYTES, MXFP4_HALVES};
use crate::tensor::Stored;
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
    places: HashMap<String, Place>,
}

/// Positions in `shards` and `infos`.
#[derive(Clone)]
struct Place {
    shard: usize,
    info: usize,
    /// For MXFP4 in safetensors, the scales, which may be in another shard.
    scales: Option<Stored>,
}

impl TensorIndex {
    pub fn add(&mut self, file: WeightFile, listing: Listing) -> Result<()> {
        check_extents(&file, &listing.tensors)?;
        for info in listing.tensors {
            let place = Place { shard: self.shards.len(), info: self.infos.len(), scales: None };
            if let Some(Place { shard, .. }) = self.places.insert(info.name.clone(), place) {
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

    /// Lists each `NAME_blocks` of `[.., blocks, 16]` and its `NAME_scales` of `[.., blocks]` as one tensor, `NAME`.
    pub fn pair_mxfp4_halves(&mut self) -> Result<()> {
        let ([blocks, scales], kind) = (MXFP4_HALVES, WeightType::MXFP4);
        let (mut infos, mut places) = (Vec::new(), HashMap::new());
        for info in self.infos.iter().filter(|info| !(info.type_name == BYTES && info.name.ends_with(scales)))
        {
            let (mut info, mut place) =
                (info.clone(), Place { info: infos.len(), ..self.places[&info.name].clone() });
            if let Some(name) = info.name.strip_suffix(blocks).filter(|_| info.type_name == BYTES) {
                let suits = |other: &&Place| {
                    let other = &self.infos[other.info];
                    other.type_name == BYTES
                        && !other.shape.is_empty()
                        && info.shape == [&other.shape[..], &[16]].concat()
                };
                let other = self.places.get(&format!("{name}{scales}")).filter(suits);
                let Some(other) = other.filter(|_| !self.places.contains_key(name)) else {
                    let problem = format!("the tensor {:?} has no scales of its own that suit it", info.name);
                    return Err(Error::damaged(&self.shards[place.shard].file.path, problem));
                };
                let TensorInfo { mut shape, bytes, offset, .. } = self.infos[other.info].clone();
                shape.last_mut().into_iter().for_each(|blocks| *blocks *= kind.block_weights());
                place.scales = Some(Stored { file: self.shards[other.shard].file.clone(), offset });
                let (name, type_name) = (name.to_owned(), kind.name().to_owned());
                info = TensorInfo {
                    name,
                    shape,
                    type_name,
                    weight_type: Some(kind),
                    bytes: info.bytes + bytes,
                    ..info
                };
            }
            places.insert(info.name.clone(), place);
            infos.push(info);
        }
        (self.infos, self.places) = (infos, places);
        Ok(())
    }

    pub fn shards(&self) -> &[Shard] {
        &self.shards
    }

    pub fn infos(&self) -> &[TensorInfo] {
        &self.infos
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let Some(place) = self.places.get(name) else { return Ok(None) };
        let (file, info) = (&self.shards[place.shard].file, &self.infos[place.info]);
        let weight_type = info.weight_type.ok_or_else(|| {
            file.fault(format!("stores {name} in the weight type {}, which is not supported", info.type_name))
        })?;
        let stored = Stored { file: file.clone(), offset: info.offset };
        Ok(Some(Tensor::stored(name, &info.shape, weight_type, stored, place.scales.clone())))
    }
}

/// Tensors may not overlap, or a small file could ask for any amount of memory.
fn check_extents(file: &WeightFile, tensors: &[TensorInfo]) -> Result<()> {
    // Nor may a dimension of 0 excuse the others, as rows are counted whatever their length.
    let places = |tensor: &TensorInfo| tensor.shape.iter().map(|&size| size.max(1)).product::<usize>();
    if let Some(empty) = tensors.iter().find(|tensor| tensor.shape.contains(&0) && places(tensor) > file.len)
    {
        let problem = format!("the tensor {:?} has the impossible shape {:?}", empty.name, empty.shape);
        return Err(Error::damaged(&file.path, problem));
    }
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
