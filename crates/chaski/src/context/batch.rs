//! The rows that a caller hands to a context.

use std::ops::Range;

/// The caller's name for one of a context's sequences. Any number will do.
pub type SequenceId = u32;

/// What a row starts from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowInput<'a> {
    /// A token.
    Token(u32),
    /// A vector of [`ModelInfo::input_width`](crate::ModelInfo::input_width), in place of a token's.
    Embedding(&'a [f32]),
}

/// One row of a [`Batch`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row<'a> {
    /// Its token or embedding.
    pub input: RowInput<'a>,
    /// The sequences that it continues. Several must hold the same tokens, and then share the row.
    pub sequences: &'a [SequenceId],
    /// By default the one after its sequence's last. It may skip ahead, but never go back.
    pub position: Option<u32>,
    /// Which text of a pair it belongs to, for models that tell them apart.
    pub segment: u32,
    /// Whether its logits or embedding are wanted.
    pub output: bool,
}

impl<'a> Row<'a> {
    /// A token at the next position, with no output.
    pub fn token(token: u32, sequences: &'a [SequenceId]) -> Self {
        Self { input: RowInput::Token(token), sequences, position: None, segment: 0, output: false }
    }

    /// An embedding at the next position, with no output.
    pub fn embedding(embedding: &'a [f32], sequences: &'a [SequenceId]) -> Self {
        Self { input: RowInput::Embedding(embedding), ..Self::token(0, sequences) }
    }
}

/// Which of some tokens' results are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// None.
    None,
    /// The last one's.
    Last,
    /// All.
    All,
}

#[derive(Clone, Debug)]
struct Stored {
    token: u32,
    embedding: Option<Range<usize>>,
    sequences: Range<usize>,
    position: Option<u32>,
    segment: u32,
    output: bool,
}

/// Rows for [`Context::decode`](crate::Context::decode): any number, of any sequences, in any mix.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    rows: Vec<Stored>,
    sequences: Vec<SequenceId>,
    embeddings: Vec<f32>,
}

impl Batch {
    /// No rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a row, and gives the index that its results will have.
    pub fn push(&mut self, row: Row<'_>) -> usize {
        fn append<T: Copy>(pool: &mut Vec<T>, items: &[T]) -> Range<usize> {
            pool.extend(items);
            pool.len() - items.len()..pool.len()
        }
        let (token, embedding) = match row.input {
            RowInput::Token(token) => (token, None),
            RowInput::Embedding(numbers) => (0, Some(append(&mut self.embeddings, numbers))),
        };
        let sequences = append(&mut self.sequences, row.sequences);
        self.sequences[sequences.clone()].sort_unstable();
        let Row { position, segment, output, .. } = row;
        self.rows.push(Stored { token, embedding, sequences, position, segment, output });
        self.rows.len() - 1
    }

    /// Adds tokens that continue one sequence, and gives their indexes.
    pub fn extend(&mut self, sequence: SequenceId, tokens: &[u32], output: Output) -> Range<usize> {
        for (index, &token) in tokens.iter().enumerate() {
            let output = output == Output::All || output == Output::Last && index + 1 == tokens.len();
            self.push(Row { output, ..Row::token(token, &[sequence]) });
        }
        self.len() - tokens.len()..self.len()
    }

    /// Removes the rows and keeps their memory.
    pub fn clear(&mut self) {
        self.rows.clear();
        self.sequences.clear();
        self.embeddings.clear();
    }

    /// How many rows it has.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn row(&self, index: usize) -> Row<'_> {
        let Stored { token, embedding, sequences, position, segment, output } = self.rows[index].clone();
        let input = embedding
            .map_or(RowInput::Token(token), |numbers| RowInput::Embedding(&self.embeddings[numbers]));
        Row { input, sequences: &self.sequences[sequences], position, segment, output }
    }

    /// Cuts the rows into waves that run in turn. No two strands of a wave have a sequence in
    /// common, and a wave is all tokens or all embeddings.
    pub(super) fn waves(&self) -> Vec<Vec<Strand<'_>>> {
        let mut waves: Vec<Vec<Strand>> = Vec::new();
        for (index, stored) in self.rows.iter().enumerate() {
            let sequences = &self.sequences[stored.sequences.clone()];
            let alike = |wave: &&mut Vec<Strand>| {
                self.rows[wave[0].rows[0]].embedding.is_some() == stored.embedding.is_some()
            };
            let strand = || Strand { sequences, rows: vec![index] };
            let Some(wave) = waves.last_mut().filter(alike) else {
                waves.push(vec![strand()]);
                continue;
            };
            match wave.iter_mut().rfind(|other| other.sequences.iter().any(|id| sequences.contains(id))) {
                Some(other) if other.sequences == sequences => other.rows.push(index),
                Some(_) => waves.push(vec![strand()]),
                None => wave.push(strand()),
            }
        }
        waves
    }
}

/// Rows of a batch that continue the same sequences.
pub(super) struct Strand<'a> {
    pub sequences: &'a [SequenceId],
    pub rows: Vec<usize>,
}
