//! Writes GGUF version 3.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use super::{ARRAY_TYPE, MAGIC, MAX_DIMENSIONS, STRING_TYPE, Scalar, alignment};
use crate::metadata::with_scalar_types;
use crate::replace::try_replace_file;
use crate::{Array, Error, Metadata, Result, Tensor, Value};

/// How much of a tensor a thread has in memory at once.
const PIECE_WEIGHTS: usize = 1 << 20;

/// How [`GgufWriter::write_with`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WriteOptions {
    /// Threads that read and encode the tensors. The file is the same for any number.
    pub threads: usize,
    /// Whether a file that is at the path may be replaced.
    pub replace: bool,
}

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
        self.write_with(path, WriteOptions { threads: 1, replace: true }, |_, _| Ok(()))
    }

    /// Writes the file at `path`, showing `inspect` each piece of each tensor first. The file appears
    /// whole or not at all.
    pub fn write_with<E: From<Error> + Send>(
        &self,
        path: impl AsRef<Path>,
        options: WriteOptions,
        inspect: impl Fn(&Tensor, &[u8]) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let path = path.as_ref();
        let alignment = alignment(&self.metadata, path)?;
        if let Some(tensor) = self.tensors.iter().find(|tensor| tensor.shape().len() > MAX_DIMENSIONS) {
            let problem = format!("has more than the {MAX_DIMENSIONS} dimensions that GGUF allows");
            return Err(Error::Tensor { name: tensor.name().to_owned(), problem }.into());
        }
        let is_replacing = || match path.symlink_metadata() {
            Ok(_) if !options.replace => Err(Error::file(path, "exists already")),
            found => Ok(found.is_ok()),
        };
        is_replacing()?;
        let failed = Error::io("write", path);
        // The old file may be what the tensors are mapped from, and must outlive a failure.
        try_replace_file(path, |draft| {
            let (mut file, header) = (File::create(draft).map_err(&failed)?, self.header(alignment));
            let start = header.len().next_multiple_of(alignment);
            let data: usize =
                self.tensors.iter().map(|tensor| tensor.byte_len().next_multiple_of(alignment)).sum();
            file.write_all(&header).and_then(|()| file.set_len((start + data) as u64)).map_err(&failed)?;
            let shared = Mutex::new(&file);
            for_each_in_parallel(
                self.pieces(start, alignment),
                options.threads,
                |(tensor, rows, offset)| {
                    let bytes = tensor.row_bytes(rows.clone());
                    inspect(tensor, &bytes)?;
                    let mut file = shared.lock().expect("writing does not panic");
                    file.seek(SeekFrom::Start(offset as u64))
                        .and_then(|_| file.write_all(&bytes))
                        .map_err(&failed)?;
                    drop(file);
                    tensor.release(rows);
                    Ok::<_, E>(())
                },
            )?;
            // Were the power to fail after the move, neither file might be on the disk.
            if is_replacing()? {
                file.sync_all().map_err(&failed)?;
            }
            Ok(())
        })
    }

    /// Some rows of a tensor at a time, with their place in the file.
    fn pieces(
        &self,
        mut next: usize,
        alignment: usize,
    ) -> impl Iterator<Item = (&Tensor, Range<usize>, usize)> {
        self.tensors.iter().flat_map(move |tensor| {
            let (start, row_bytes) = (next, tensor.weight_type().bytes_for(tensor.columns()));
            next += tensor.byte_len().next_multiple_of(alignment);
            let step = (PIECE_WEIGHTS / tensor.columns().max(1)).max(1);
            let firsts = (0..tensor.rows()).step_by(step);
            firsts
                .map(move |first| (tensor, first..tensor.rows().min(first + step), start + first * row_bytes))
        })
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

/// Threads take the jobs in order, until one fails.
fn for_each_in_parallel<T, E: Send>(
    jobs: impl Iterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let queue = Mutex::new(Ok(jobs));
    let lock = || queue.lock().expect("taking a job does not panic");
    let take = || lock().as_mut().ok()?.next();
    let run = || {
        if let Err(error) = std::iter::from_fn(take).try_for_each(&work) {
            *lock() = Err(error);
        }
    };
    thread::scope(|scope| {
        // Those that the system refuses are not missed.
        (1..threads).map_while(|_| thread::Builder::new().spawn_scoped(scope, run).ok()).for_each(drop);
        run();
    });
    queue.into_inner().expect("taking a job does not panic").map(drop)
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
