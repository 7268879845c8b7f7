//! A column cut into shared chunks. A clone copies pointers, and a write copies one chunk.

use std::ops::Index;
use std::sync::Arc;

use super::WORD;

const CHUNK: usize = 4 * WORD;

/// A vector whose clones share memory, usually with one entry for each node. It has no length: an index that
/// was never written reads as the default.
#[derive(Clone)]
pub struct CowVec<T> {
    chunks: Vec<Arc<[T; CHUNK]>>,
    /// A chunk of defaults, which stands in for every chunk that has not been written.
    blank: Arc<[T; CHUNK]>,
}

impl<T: Default> Default for CowVec<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), blank: Arc::new(std::array::from_fn(|_| T::default())) }
    }
}

impl<T> Index<usize> for CowVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, at: usize) -> &T {
        &self.chunks.get(at / CHUNK).unwrap_or(&self.blank)[at % CHUNK]
    }
}

impl<T: Clone> CowVec<T> {
    pub fn get_mut(&mut self, at: usize) -> &mut T {
        if self.chunks.len() <= at / CHUNK {
            self.chunks.resize(at / CHUNK + 1, Arc::clone(&self.blank));
        }
        &mut Arc::make_mut(&mut self.chunks[at / CHUNK])[at % CHUNK]
    }

    /// The 64 entries that one word of a node set stands for.
    #[inline(always)]
    pub(crate) fn word(&self, word: usize) -> &[T; WORD] {
        let chunk = self.chunks.get(word * WORD / CHUNK).unwrap_or(&self.blank);
        &chunk.as_chunks().0[word % (CHUNK / WORD)]
    }
}
