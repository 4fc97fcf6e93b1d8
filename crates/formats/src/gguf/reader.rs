//! Reads GGUF's values, checking every count against what is left of the file before using it.

use std::borrow::Cow;
use std::io::Read;

use super::{ARRAY_TYPE, STRING_TYPE, Scalar};
use crate::metadata::with_scalar_types;
use crate::weight_file::WeightFile;
use crate::{Array, Error, Result, Strings, Value};

/// Real headers stay under 20 MB. Without a limit, one wrong count in a huge file would read it all.
const MAX_HEADER_BYTES: usize = 256 << 20;
const MAX_ARRAY_DEPTH: usize = 8;

pub(super) struct Reader<'a, R> {
    file: &'a WeightFile,
    input: R,
    pub position: usize,
    buffer: Vec<u8>,
}

impl<'a, R: Read> Reader<'a, R> {
    pub fn new(file: &'a WeightFile, input: R, position: usize) -> Self {
        Self { file, input, position, buffer: Vec::new() }
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let end = bytes.saturating_add(self.position as u64);
        if end > self.file.len as u64 {
            Err(self.file.cut_short("its header does"))
        } else if end > MAX_HEADER_BYTES as u64 {
            Err(self.damaged(format!("its header is over the limit of {} MiB", MAX_HEADER_BYTES >> 20)))
        } else {
            Ok(())
        }
    }

    fn take(&mut self, bytes: usize) -> Result<&[u8]> {
        self.check_room(bytes as u64)?;
        self.buffer.resize(bytes, 0);
        self.input.read_exact(&mut self.buffer).map_err(Error::io("read", &self.file.path))?;
        self.position += bytes;
        Ok(&self.buffer)
    }

    pub fn scalar<T: Scalar>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(T::decode)
    }

    /// A count of items that each take at least `item_bytes`.
    pub fn count(&mut self, item_bytes: usize) -> Result<usize> {
        let count = self.scalar::<u64>()?;
        self.check_room(count.saturating_mul(item_bytes as u64))?;
        Ok(count as usize)
    }

    /// Some converters cut names and descriptions in mid-character, so bad UTF-8 is not a fault.
    pub fn string(&mut self) -> Result<Cow<'_, str>> {
        let len = self.count(1)?;
        self.take(len).map(String::from_utf8_lossy)
    }

    fn scalars<T: Scalar>(&mut self) -> Result<Vec<T>> {
        let count = self.count(size_of::<T>())?;
        Ok(self.take(count * size_of::<T>())?.chunks_exact(size_of::<T>()).map(T::decode).collect())
    }

    fn strings(&mut self) -> Result<Strings> {
        let mut strings = Strings::default();
        for _ in 0..self.count(size_of::<u64>())? {
            strings.push(&self.string()?);
        }
        Ok(strings)
    }

    fn arrays(&mut self, key: &str, depth: usize) -> Result<Vec<Array>> {
        if depth == MAX_ARRAY_DEPTH {
            return Err(self.damaged(format!("{key:?} nests arrays more than {MAX_ARRAY_DEPTH} deep")));
        }
        (0..self.count(size_of::<u32>() + size_of::<u64>())?).map(|_| self.array(key, depth + 1)).collect()
    }

    fn unknown_type(&self, key: &str, id: u32) -> Error {
        self.damaged(format!("{key:?} has the unknown value type {id}"))
    }

    pub fn damaged(&self, cause: String) -> Error {
        Error::damaged(&self.file.path, cause)
    }
}

macro_rules! read_values {
    ($($variant:ident $type:ident = $id:literal),*) => {
        impl<R: Read> Reader<'_, R> {
            /// The type and value that follow `key`.
            pub fn value(&mut self, key: &str) -> Result<Value> {
                match self.scalar::<u32>()? {
                    $($id => self.scalar().map(Value::$variant),)*
                    STRING_TYPE => Ok(Value::String(self.string()?.into_owned())),
                    ARRAY_TYPE => self.array(key, 1).map(Value::Array),
                    id => Err(self.unknown_type(key, id)),
                }
            }

            fn array(&mut self, key: &str, depth: usize) -> Result<Array> {
                match self.scalar::<u32>()? {
                    $($id => self.scalars().map(Array::$variant),)*
                    STRING_TYPE => self.strings().map(Array::String),
                    ARRAY_TYPE => self.arrays(key, depth).map(Array::Array),
                    id => Err(self.unknown_type(key, id)),
                }
            }
        }
    };
}
with_scalar_types!(read_values);
