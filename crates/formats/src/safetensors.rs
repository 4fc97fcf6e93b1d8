//! The header of one safetensors file: a length, then JSON that describes the tensors after it.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::tensor::checked_weight_count;
use crate::tensor_index::{Listing, TensorInfo};
use crate::weight_file::WeightFile;
use crate::{Error, Result, WeightType, foreign};

const LENGTH_BYTES: usize = size_of::<u64>();
/// The type of both halves of an MXFP4 matrix, and how their names end.
pub(crate) const BYTES: &str = "U8";
pub(crate) const MXFP4_HALVES: [&str; 2] = ["_blocks", "_scales"];
/// The format's own limit.
const MAX_JSON_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
}

/// Collects the entries as a list, where a map would hide a repeated name.
struct EntryList;

impl<'de> Visitor<'de> for EntryList {
    type Value = Vec<(String, Entry)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else {
                entries.push((name, map.next_value()?));
            }
        }
        Ok(entries)
    }
}

/// Lists the file's weights, leaving out buffers of integers such as `position_ids`.
pub(crate) fn read_listing(file: &WeightFile) -> Result<Listing> {
    let header_len = read_header_len(file)?;
    let json = file.read(LENGTH_BYTES..header_len)?;
    let entries = serde_json::Deserializer::from_slice(&json)
        .deserialize_map(EntryList)
        .map_err(|error| Error::damaged(&file.path, format!("its header is not valid ({error})")))?;
    let mut tensors = Vec::new();
    for (name, entry) in entries {
        if header_len.saturating_add(entry.data_offsets.1) > file.len {
            return Err(file.cut_short(format!("the tensor {name:?} does")));
        }
        let is_half = entry.dtype == BYTES && MXFP4_HALVES.iter().any(|ending| name.ends_with(ending));
        if is_half || !entry.dtype.starts_with(['I', 'U']) && entry.dtype != "BOOL" {
            let damaged = |problem| Error::damaged(&file.path, format!("the tensor {name:?} {problem}"));
            tensors.push(describe(&name, entry, header_len).map_err(damaged)?);
        }
    }
    Ok(Listing { header_len, tensors })
}

fn read_header_len(file: &WeightFile) -> Result<usize> {
    let prefix = file.read(0..file.len.min(foreign::PREFIX_BYTES))?;
    let json_len = prefix.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    match json_len {
        Some(len @ 2..=MAX_JSON_BYTES) if LENGTH_BYTES + len as usize <= file.len => {
            Ok(LENGTH_BYTES + len as usize)
        }
        None | Some(2..=MAX_JSON_BYTES) => Err(file.cut_short("its header does")),
        Some(_) => Err(file.fault(foreign::describe(&prefix).unwrap_or("is not a safetensors file"))),
    }
}

fn describe(name: &str, entry: Entry, header_len: usize) -> Result<TensorInfo, String> {
    let Entry { dtype, shape, data_offsets: (start, end) } = entry;
    let bytes = end.checked_sub(start).ok_or("ends before it starts")?;
    let weight_type =
        WeightType::ALL.iter().copied().find(|kind| kind.coding().is_none() && kind.name() == dtype);
    let count = checked_weight_count(&shape)?;
    let needed = weight_type.map(|kind| kind.bytes_for(count)).or((dtype == BYTES).then_some(count));
    if needed.is_some_and(|needed| needed != bytes) {
        return Err(format!("has {bytes} bytes, which is wrong for {shape:?} in {dtype}"));
    }
    Ok(TensorInfo {
        name: name.to_owned(),
        shape,
        type_name: dtype,
        weight_type,
        bytes,
        offset: header_len + start,
    })
}
