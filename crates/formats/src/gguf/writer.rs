//! Writes GGUF version 3.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use super::{ARRAY_TYPE, MAGIC, MAX_DIMENSIONS, STRING_TYPE, Scalar, alignment};
use crate::metadata::with_scalar_types;
use crate::replace::replace_file;
use crate::{Array, Error, Metadata, Result, Tensor, Value};

/// How much of a tensor is in memory at once.
const CHUNK_BYTES: usize = 1 << 20;

/// Writes a GGUF file, streaming each tensor, so that lazy views convert a model of any size.
#[derive(Clone, Debug, Default)]
pub struct GgufWriter {
    metadata: Metadata,
    tensors: Vec<Tensor>,
}

impl GgufWriter {
    /// A file with this metadata, whose `general.alignment` is honoured, and no tensors yet.
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, tensors: Vec::new() }
    }

    /// Adds tensors under their own names.
    #[must_use]
    pub fn with_tensors(mut self, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        self.tensors.extend(tensors);
        self
    }

    /// Writes the file at `path`, replacing any that is there.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let alignment = alignment(&self.metadata, path)?;
        if let Some(tensor) = self.tensors.iter().find(|tensor| tensor.shape().len() > MAX_DIMENSIONS) {
            let problem = format!("has more than the {MAX_DIMENSIONS} dimensions that GGUF allows");
            return Err(Error::Tensor { name: tensor.name().to_owned(), problem });
        }
        // The old file may be what the tensors are mapped from, and must outlive a failure.
        replace_file(path, |draft| self.write_to(&mut BufWriter::new(File::create(draft)?), alignment))
    }

    fn write_to(&self, out: &mut impl Write, alignment: usize) -> io::Result<()> {
        let padding = |len: usize| io::repeat(0).take((len.next_multiple_of(alignment) - len) as u64);
        let header = self.header(alignment);
        out.write_all(&header)?;
        io::copy(&mut padding(header.len()), out)?;
        for tensor in &self.tensors {
            let step = (CHUNK_BYTES / tensor.weight_type().bytes_for(tensor.columns()).max(1)).max(1);
            for first in (0..tensor.rows()).step_by(step) {
                let rows = first..tensor.rows().min(first + step);
                out.write_all(&tensor.row_bytes(rows.clone()))?;
                tensor.release(rows);
            }
            io::copy(&mut padding(tensor.byte_len()), out)?;
        }
        out.flush()
    }

    fn header(&self, alignment: usize) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        3u32.encode(&mut out);
        put_size(self.tensors.len(), &mut out);
        put_size(self.metadata.len(), &mut out);
        for (key, value) in self.metadata.iter() {
            put_string(key, &mut out);
            put_value(value, &mut out);
        }
        let mut offset = 0;
        for tensor in &self.tensors {
            put_string(tensor.name(), &mut out);
            (tensor.shape().len() as u32).encode(&mut out);
            tensor.shape().iter().rev().for_each(|&size| put_size(size, &mut out));
            tensor.weight_type().gguf_id().encode(&mut out);
            put_size(offset, &mut out);
            offset += tensor.byte_len().next_multiple_of(alignment);
        }
        out
    }
}

fn put_size(size: usize, out: &mut Vec<u8>) {
    (size as u64).encode(out);
}

fn put_string(text: &str, out: &mut Vec<u8>) {
    put_size(text.len(), out);
    out.extend(text.as_bytes());
}

fn put_typed<T>(type_id: u32, value: T, put: impl Fn(T, &mut Vec<u8>), out: &mut Vec<u8>) {
    type_id.encode(out);
    put(value, out);
}

fn put_items<T>(
    type_id: u32,
    items: impl ExactSizeIterator<Item = T>,
    put: impl Fn(T, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    put_typed(type_id, items.len(), put_size, out);
    items.for_each(|item| put(item, out));
}

macro_rules! write_values {
    ($($variant:ident $type:ident = $id:literal),*) => {
        fn put_value(value: &Value, out: &mut Vec<u8>) {
            match value {
                $(Value::$variant(scalar) => put_typed($id, scalar, Scalar::encode, out),)*
                Value::String(text) => put_typed(STRING_TYPE, text.as_str(), put_string, out),
                Value::Array(array) => put_typed(ARRAY_TYPE, array, put_array, out),
            }
        }

        fn put_array(array: &Array, out: &mut Vec<u8>) {
            match array {
                $(Array::$variant(items) => put_items($id, items.iter(), Scalar::encode, out),)*
                Array::String(items) => put_items(STRING_TYPE, items.iter(), put_string, out),
                Array::Array(items) => put_items(ARRAY_TYPE, items.iter(), put_array, out),
            }
        }
    };
}
with_scalar_types!(write_values);
