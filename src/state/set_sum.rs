//! Adds up very many sets at a few word operations for each, however many members they have.

use super::collections::{NodeSet, Slot, bits, vectorised};

/// For each slot, the total weight of the sets that hold it. Totals are kept as one bitset for
/// each binary digit, lowest first, so adding a set is long addition on 64 slots at a time.
#[derive(Default)]
pub struct SetSum {
    digits: Vec<Vec<u64>>,
    /// Kept between calls only to save allocating it.
    carry: Vec<u64>,
}

impl SetSum {
    pub fn add(&mut self, set: &NodeSet, weight: u32) {
        for digit in bits(weight.into()) {
            self.add_from_digit(digit, set);
        }
    }

    fn add_from_digit(&mut self, lowest: usize, set: &NodeSet) {
        self.carry.clear();
        self.carry.extend_from_slice(set.words());
        for at in lowest.. {
            self.digits.resize_with(self.digits.len().max(at + 1), Vec::new);
            let digit = &mut self.digits[at];
            digit.resize(digit.len().max(self.carry.len()), 0);
            let any_carry = vectorised(
                #[inline(always)]
                || {
                    let mut any_carry = 0;
                    for (word, carry) in digit.iter_mut().zip(&mut self.carry) {
                        (*word, *carry) = (*word ^ *carry, *word & *carry);
                        any_carry |= *carry;
                    }
                    any_carry
                },
            );
            if any_carry == 0 {
                return;
            }
        }
    }

    /// What each binary digit is worth, and the slots whose total has it.
    pub(crate) fn into_digits(self) -> impl Iterator<Item = (i64, NodeSet)> {
        self.digits.into_iter().enumerate().map(|(at, words)| (1 << at, NodeSet::from_words(words)))
    }

    /// The total of each of the first `len` slots, which must include every slot that was added.
    pub(super) fn into_totals(self, len: Slot) -> Vec<i64> {
        let mut totals = vec![0; len];
        for (worth, slots) in self.into_digits() {
            slots.iter().for_each(|slot| totals[slot] += worth);
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_plain_numbers_for_sets_of_any_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut sum, mut plain) = (SetSum::default(), vec![0; 300]);
        for _ in 0..500 {
            let (len, weight) = (rng.usize(..=300), rng.u32(..=100));
            let set: NodeSet = (0..len).filter(|_| rng.bool()).collect();
            set.iter().for_each(|slot| plain[slot] += i64::from(weight));
            sum.add(&set, weight);
        }
        assert_eq!(sum.into_totals(300), plain);
    }
}
