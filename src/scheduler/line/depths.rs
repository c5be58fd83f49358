//! Counts what would leave in so many rounds of turns, without a walk through all who take them.

/// For each depth `d`, how many queues have `d` or more waiting, as a Fenwick tree. The sum over
/// the depths up to `n` is the sum over the queues of `min(waiting, n)`.
#[derive(Default)]
pub struct Depths(Vec<u32>);

impl Depths {
    pub fn add(&mut self, mut depth: usize, change: i32) {
        while self.0.len() < depth {
            // Of the new half only the last node, which sums everything, is not zero.
            let total = self.0.last().copied().unwrap_or(0);
            self.0.resize((self.0.len() * 2).max(1) - 1, 0);
            self.0.push(total);
        }
        while let Some(node) = self.0.get_mut(depth - 1) {
            *node = node.wrapping_add_signed(change);
            depth += 1 << depth.trailing_zeros();
        }
    }

    pub fn up_to(&self, depth: usize) -> u64 {
        let mut depth = depth.min(self.0.len());
        let mut sum = 0;
        while depth > 0 {
            sum += u64::from(self.0[depth - 1]);
            depth &= depth - 1;
        }
        sum
    }
}
