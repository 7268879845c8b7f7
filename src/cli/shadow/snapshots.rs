//! Saves the snapshots of a report as files, and says how to replay each.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cli::{Common, NAME, path, render};
use crate::simulate::shadow::{Disagreement, Topic};

/// Snapshots hold no secrets, but they do name pods and images, so only their owner may read them.
pub(super) fn make_folder(folder: &Path) -> Result<()> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make the folder {} for snapshots", folder.display()))
}

/// A word as a shell must be given it.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=,:".contains(c);
    if word.chars().all(is_plain) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Writes to a new temporary folder if none is given, and fills in each disagreement's command.
pub(super) fn save(disagreements: &mut [Disagreement], folder: Option<&Path>, common: &Common) -> Result<()> {
    let temporary = || std::env::temp_dir().join(format!("{NAME}-shadow-{:08x}", fastrand::u32(..)));
    let folder = folder.map_or_else(temporary, Path::to_owned);
    let mut settings = common.release.as_arguments();
    settings.extend(path(&common.config).map(|file| format!("--config={}", file.display())));
    settings.extend(
        common.respect_disruption_budgets.map(|is_on| format!("--respect-disruption-budgets={is_on}")),
    );
    for (position, finding) in disagreements.iter_mut().enumerate() {
        let Some(replay) = &finding.replay else { continue };
        make_folder(&folder)?;
        // The name takes nothing from the cluster, so no pod can choose where the file goes.
        let file = folder.join(format!("{:03}-{:?}.json", position + 1, finding.topic).to_lowercase());
        let text = render::escape_data(&replay.text());
        std::fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
        let file = file.display().to_string();
        let mut words = vec![NAME, "explain", &finding.name, "-n", &finding.namespace, "-f", &file];
        if let (Topic::Refused, Some(node)) = (finding.topic, &finding.node) {
            words.extend(["--node", node]);
        }
        words.extend(settings.iter().map(String::as_str));
        finding.command = Some(words.into_iter().map(quoted).collect::<Vec<_>>().join(" "));
    }
    Ok(())
}
