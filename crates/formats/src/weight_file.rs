//! One open file of weights, mapped or read on demand.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;

use crate::system::Mapping;
use crate::{Error, OpenOptions, Result};

pub(crate) struct WeightFile {
    pub path: PathBuf,
    pub len: usize,
    pub modified: Option<SystemTime>,
    file: Mutex<File>,
    mapping: Option<Mapping>,
    first_failure: OnceLock<io::Error>,
}

impl WeightFile {
    pub fn open(path: &Path, options: OpenOptions) -> Result<Self> {
        // Asked before opening, which would wait for ever on a pipe.
        if !path.metadata().map_err(Error::io("read", path))?.is_file() {
            return Err(Error::file(path, "is not a regular file"));
        }
        let file = File::open(path).map_err(Error::io("read", path))?;
        let status = file.metadata().map_err(Error::io("read", path))?;
        let len = usize::try_from(status.len())
            .map_err(|_| Error::file(path, "is too large for this computer's address space"))?;
        if len == 0 {
            return Err(Error::file(path, "is empty"));
        }
        let mapping = options.mmap.then(|| Mapping::new(&file)).transpose();
        Ok(Self {
            path: path.to_owned(),
            len,
            modified: status.modified().ok(),
            mapping: mapping.map_err(Error::io("map", path))?,
            file: Mutex::new(file),
            first_failure: OnceLock::new(),
        })
    }

    /// The file, held for one reader, at `position`.
    pub fn seek(&self, position: usize) -> io::Result<MutexGuard<'_, File>> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(position as u64))?;
        Ok(file)
    }

    /// Copies `range` out without touching the mapping.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.read_into(range.start, &mut bytes).map_err(Error::io("read", &self.path))?;
        Ok(bytes)
    }

    fn read_into(&self, position: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.seek(position)?.read_exact(bytes)
    }

    /// The bytes of `range`, borrowed where the file is mapped.
    pub fn bytes(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        match &self.mapping {
            Some(mapping) => Cow::Borrowed(&mapping.bytes()[range]),
            None => Cow::Owned(self.read_or_poison(range)),
        }
    }

    /// Like [`Self::read`], but keeps a failure for [`Self::check_reads`] and returns bytes that
    /// decode as NaN, so that they cannot pass for weights.
    pub fn read_or_poison(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        if let Err(error) = self.read_into(range.start, &mut bytes) {
            self.first_failure.get_or_init(|| error);
            bytes.fill(0xff);
        }
        bytes
    }

    pub fn check_reads(&self) -> Result<()> {
        match self.first_failure.get() {
            None => Ok(()),
            Some(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(self.fault("was cut short while it was being loaded"))
            }
            Some(error) => Err(self.fault(format!("could not be read to its end: {error}"))),
        }
    }

    pub fn release(&self, range: Range<usize>) {
        if let Some(mapping) = &self.mapping {
            mapping.release(range);
        }
    }

    /// An error that reads "PATH `problem`".
    pub fn fault(&self, problem: impl std::fmt::Display) -> Error {
        Error::file(&self.path, problem)
    }

    /// The error for a file that ends before `what` does.
    pub fn cut_short(&self, what: impl std::fmt::Display) -> Error {
        self.fault(format!("is cut short or damaged: its {} bytes end before {what}", self.len))
    }
}
