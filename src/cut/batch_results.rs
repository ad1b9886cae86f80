//! The items of a batch pass each step together, so that they share syncs and index rewrites, but fail individually.

use rayon::prelude::*;

use crate::error::{Error, Result};

/// The first error of each item of a batch. Every method takes the items in the same order.
pub struct BatchResults(Vec<Result<()>>);

impl BatchResults {
    pub fn new(item_count: usize) -> Self {
        Self(vec![Ok(()); item_count])
    }

    pub fn is_ok(&self, index: usize) -> bool {
        self.0[index].is_ok()
    }

    pub fn set_error(&mut self, index: usize, error: Error) {
        self.0[index] = Err(error);
    }

    /// The items that have not failed.
    pub fn iter_ok<T>(&self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().zip(&self.0).filter(|(_, result)| result.is_ok()).map(|(item, _)| item)
    }

    /// The items that have failed.
    pub fn iter_failed<T>(&self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().zip(&self.0).filter(|(_, result)| result.is_err()).map(|(item, _)| item)
    }

    /// The items that have failed, each with its error.
    pub fn iter_errors<T>(&mut self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = (T, &mut Error)> {
        items.into_iter().zip(&mut self.0).filter_map(|(item, result)| Some((item, result.as_mut().err()?)))
    }

    /// Runs `step` on each item that has not failed.
    pub fn run_step<T>(&mut self, items: impl IntoIterator<Item = T>, mut step: impl FnMut(T) -> Result<()>) {
        for (item, result) in items.into_iter().zip(&mut self.0) {
            if result.is_ok() {
                *result = step(item);
            }
        }
    }

    pub fn run_step_in_parallel<T: Sync>(&mut self, items: &[T], step: impl Fn(&T) -> Result<()> + Sync) {
        items.par_iter().zip(&mut self.0).for_each(|(item, result)| {
            if result.is_ok() {
                *result = step(item);
            }
        });
    }

    /// Records the errors of a step that has one result for each item.
    pub fn apply_results<T>(&mut self, results: &[Result<T>]) {
        self.run_step(results, |result| result.as_ref().map(drop).map_err(Error::clone));
    }

    /// Records the result of a step that all items share.
    pub fn apply_shared_result(&mut self, result: Result<()>) {
        self.run_step(0.., |_| result.clone());
    }

    /// The results of all items, where `next_results` has one for each item that has not failed.
    pub fn merge<T>(self, next_results: Vec<Result<T>>) -> Vec<Result<T>> {
        let mut next_results = next_results.into_iter();
        let mut results = Vec::new();
        for result in self.0 {
            match result {
                Ok(()) => results.extend(next_results.next()),
                Err(error) => results.push(Err(error)),
            }
        }
        results
    }

    pub fn into_vec(self) -> Vec<Result<()>> {
        self.0
    }
}
