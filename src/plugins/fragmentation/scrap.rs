//! How much of what is free on one GPU will never be used, whatever CPU and memory its node has.

use crate::plugins::dynamic_resources::gpus::WHOLE;

/// How many more pods a GPU is expected to be offered. With more, it would count on sizes that are too rare to come.
const OFFERS: usize = 32;
/// A GPU that is partly used turns larger pods away until it fills, even if it does fill in the end. So this much of
/// its useful remainder counts as scrap, times the share of pods that are too large for it.
const DELAY_WEIGHT: f32 = 0.1;
/// The least share of pods that is assumed to be too large, so that whole GPUs are kept before any pod has wanted one.
const LEAST_TOO_LARGE: f32 = 0.25;

/// For each remainder of a GPU in thousandths, how much of it is scrap, in GPUs.
pub(crate) struct ScrapTable(Vec<f32>);

impl ScrapTable {
    /// `sizes` are the amounts that pods take of one GPU, with how many take each.
    pub(super) fn new(sizes: &[(u16, u64)]) -> Self {
        let sizes = if sizes.is_empty() { &[(WHOLE, 1)] } else { sizes };
        let pods = sizes.iter().map(|(_, count)| count).sum::<u64>() as f32;
        let chances: Vec<_> =
            sizes.iter().map(|(size, count)| (usize::from(*size), *count as f32 / pods)).collect();
        let mut table = expected_fill(&chances);
        for (free, entry) in table.iter_mut().enumerate() {
            let filled = *entry;
            *entry = in_gpus(free) - filled;
            if free < usize::from(WHOLE) {
                let too_large: f32 =
                    chances.iter().filter(|(size, _)| *size > free).map(|(_, chance)| chance).sum();
                *entry += DELAY_WEIGHT * too_large.max(LEAST_TOO_LARGE) * filled;
            }
        }
        Self(table)
    }

    pub(super) fn of(&self, free: u16) -> f32 {
        self.0[usize::from(free.min(WHOLE))]
    }

    /// How much scrap it adds to take a part from a GPU with so much free. It is in thousandths, so that differences
    /// too small to matter are ties.
    pub(crate) fn cost(&self, free: u16, size: u16) -> i32 {
        ((self.of(free.saturating_sub(size)) - self.of(free)) * f32::from(WHOLE)).round() as i32
    }
}

fn in_gpus(thousandths: usize) -> f32 {
    thousandths as f32 / f32::from(WHOLE)
}

/// For each remainder, how much of it is filled on average if the GPU is offered pods of these sizes with these
/// chances, and takes each one unless waiting for a better fit would fill more. Each round allows one more offer.
fn expected_fill(chances: &[(usize, f32)]) -> Vec<f32> {
    let mut fill = vec![0.0f32; usize::from(WHOLE) + 1];
    for _ in 0..OFFERS {
        let later = fill.clone();
        for &(size, chance) in chances {
            let if_declined = later[size..].iter();
            for ((fill, if_declined), rest) in fill[size..].iter_mut().zip(if_declined).zip(&later) {
                *fill += chance * (in_gpus(size) + rest - if_declined).max(0.0);
            }
        }
    }
    fill
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remainder_is_scrap_as_far_as_no_sum_of_common_sizes_fills_it() {
        let table = ScrapTable::new(&[(300, 10), (700, 10)]);
        let scrap = |free| (table.of(free) * 1000.0).round();
        assert_eq!([scrap(0), scrap(299), scrap(1000)], [0.0, 299.0, 0.0]);
        // Of 400, 300 will be filled, and a tenth of that counts for the half of the pods that it turns away.
        assert_eq!(scrap(400), 100.0 + 15.0);
        // So 300 is better taken from 600, which leaves a useful 300, than from 500.
        assert!(table.cost(600, 300) <= table.cost(500, 300) && table.cost(1000, 300) < table.cost(700, 300));
    }

    #[test]
    fn a_size_that_hardly_ever_comes_does_not_redeem_a_remainder() {
        let [rare, common] = [1, 1000].map(|count| ScrapTable::new(&[(200, count), (800, 1000)]).of(200));
        assert!(rare > 0.19 && common < 0.02, "{rare} {common}");
    }
}
