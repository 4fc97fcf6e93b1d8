//! The options of fine-tuning.

use super::Options;
use crate::Result;
use crate::train::Recipe;

impl Options {
    /// What to train, and how.
    pub fn recipe(&mut self) -> Result<Recipe> {
        let mut recipe = Recipe {
            rank: self.get("rank")?,
            alpha: self.get("alpha")?,
            tensors: self.texts("tensors")?.unwrap_or_default(),
            eval_data: self.get("eval_data")?,
            eval_every: self.get("eval_every")?,
            momentum: self.get("momentum")?,
            learning_rate: self.get("learning_rate")?,
            steps: self.get("steps")?,
            warmup: self.get("warmup")?,
            ..Recipe::default()
        };
        self.read("full", &mut recipe.full)?;
        self.read("recompute", &mut recipe.recompute)?;
        self.read("transposes", &mut recipe.transposes)?;
        self.read("raw", &mut recipe.raw)?;
        self.read("eval_split", &mut recipe.eval_split)?;
        self.read("seed", &mut recipe.seed)?;
        self.read("optimizer", &mut recipe.optimizer)?;
        self.read("decay", &mut recipe.decay)?;
        self.read("epochs", &mut recipe.epochs)?;
        self.read("batch_size", &mut recipe.batch_size)?;
        self.read("accumulate", &mut recipe.accumulate)?;
        self.read("weight_decay", &mut recipe.weight_decay)?;
        self.read("clip", &mut recipe.clip)?;
        recipe.settings().map(|_| recipe)
    }
}
