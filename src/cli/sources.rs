//! Gathers a cluster for the read-only commands from files, a live API server, or both.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Common, Persona, path, remark};
use crate::cluster::{Api, Page, Source, list, served_release, served_version};
use crate::config::Config;
use crate::engine::Options;
use crate::model::Kind;
use crate::simulate::{Cluster, EXTRA_KINDS, Inventory};

const MAX_FOLDER_DEPTH: usize = 32;

#[derive(clap::Args)]
pub struct Inputs {
    /// A file, a folder, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Lay the files over the live cluster. Implied by --kubeconfig or --context, and if the files have no nodes
    #[arg(long)]
    live: bool,
    /// The namespace for a name or a manifest that states none
    #[arg(short, long)]
    namespace: Option<String>,
}

pub struct Gathered {
    pub cluster: Cluster,
    pub namespace: String,
    /// As origins name it.
    pub last_file: String,
}

fn find_manifests(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    let entries = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut paths = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    for path in paths
        .into_iter()
        .filter(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")))
    {
        let extension = path.extension().map(|extension| extension.to_ascii_lowercase());
        let is_kustomization = path.file_stem().is_some_and(|stem| stem == "kustomization");
        if path.is_dir() && !path.is_symlink() {
            anyhow::ensure!(
                depth < MAX_FOLDER_DEPTH,
                "{} is more than {MAX_FOLDER_DEPTH} folders deep",
                path.display()
            );
            find_manifests(&path, depth + 1, found)?;
        } else if !is_kustomization
            && extension
                .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
        {
            found.push(path);
        }
    }
    Ok(())
}

async fn read_cluster(api: &Api, inventory: &mut Inventory) -> Result<()> {
    let mut forbidden = Vec::new();
    let watched = Kind::ALL.iter().map(|kind| (kind.api_version(), kind.name(), kind.plural()));
    for (version, kind, plural) in watched.chain(EXTRA_KINDS) {
        let served = match Kind::find(version, kind) {
            Some(kind) => served_version(api, kind).await,
            None => Some(version),
        };
        let Some(served) = served else { continue };
        let mut listed = Inventory::new("default");
        let take = |page: Page<'_>| {
            if page.number == 1 {
                listed = Inventory::new("default");
            }
            let errors =
                page.items.into_iter().filter_map(|json| listed.read_listed(version, kind, json).err());
            errors.for_each(|error| remark(&format!("warning: left out of {error}")));
        };
        match list(api, served, plural, take).await {
            Ok(()) => inventory.overlay(listed),
            Err(error) if error.code() == Some(404) && version != "v1" => {}
            Err(error) if error.code() == Some(403) => forbidden.push(
                version.split_once('/').map_or(plural.into(), |(group, _)| format!("{plural}.{group}")),
            ),
            Err(error) => bail!("cannot list {plural}: {error}"),
        }
    }
    let lacking = format!("missing the permission to list, in all namespaces: {}", forbidden.join(", "));
    if forbidden.iter().any(|plural| matches!(plural.as_str(), "nodes" | "pods")) {
        bail!(lacking);
    } else if !forbidden.is_empty() {
        remark(&format!("warning: the answer may be wrong; {lacking}"));
    }
    Ok(())
}

impl Inputs {
    fn read_files(&self, inventory: &mut Inventory) -> Result<String> {
        let mut name = String::new();
        for given in &self.files {
            let mut paths = Vec::new();
            if given.is_dir() {
                find_manifests(given, 0, &mut paths)?
            } else {
                paths.push(given.clone())
            }
            anyhow::ensure!(!paths.is_empty(), "{} holds no .yaml, .yml or .json file", given.display());
            for path in paths {
                if path == Path::new("-") {
                    name = "standard input".into();
                    inventory.read(&name, std::io::stdin().lock())?;
                } else {
                    name = path.display().to_string();
                    inventory.read(
                        &name,
                        std::fs::File::open(&path).with_context(|| format!("cannot read {name}"))?,
                    )?;
                }
            }
        }
        Ok(name)
    }

    pub(super) fn gather(&self, common: &Common, persona: Persona) -> Result<Gathered> {
        let config = Config::resolve(common.document()?, persona.scheduler_name())
            .with_context(|| common.config_origin())?;
        let source =
            Source { kubeconfig: path(&common.kubeconfig), context: common.context.clone(), server: None };
        let is_live =
            self.live || self.files.is_empty() || source.kubeconfig.is_some() || source.context.is_some();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut api = is_live.then(|| runtime.block_on(Api::connect_to_read(&source))).transpose()?;
        let namespace = self
            .namespace
            .clone()
            .or(api.as_ref().map(|api| api.default_namespace.clone()))
            .unwrap_or("default".into());
        let mut inventory = Inventory::new(&namespace);
        let last_file = self.read_files(&mut inventory)?;
        if api.is_none() && !inventory.has_nodes() {
            api = runtime.block_on(Api::connect_to_read(&source)).ok();
            api.iter().for_each(|api| {
                remark(&format!(
                    "The files have no nodes, so they are laid over the cluster at {}.",
                    api.server
                ))
            });
        }
        let served = api.as_ref().and_then(|api| runtime.block_on(served_release(api)));
        if let Some(api) = api {
            let files = std::mem::replace(&mut inventory, Inventory::new(&namespace));
            runtime.block_on(read_cluster(&api, &mut inventory))?;
            inventory.overlay(files);
        }
        let features = common.release.features(served.or(inventory.newest_kubelet()))?;
        if let Some(caveat) = features.release.caveat() {
            remark(&format!("warning: {caveat}"));
        }
        Ok(Gathered {
            cluster: Cluster::new(inventory, config, Options { features, ..common.engine_options(persona) })?,
            namespace,
            last_file,
        })
    }
}

/// Shows a count on a terminal while `work` runs. `work` reports how many are done, and out of how many.
pub fn with_progress<T>(work: impl FnOnce(&dyn Fn(usize, usize)) -> T) -> T {
    let bar = if std::io::stderr().is_terminal() {
        indicatif::ProgressBar::no_length()
    } else {
        indicatif::ProgressBar::hidden()
    };
    bar.set_style(
        indicatif::ProgressStyle::with_template("placing pods {bar:30} {human_pos}").unwrap_or(bar.style()),
    );
    let result = work(&|done, total| {
        bar.update(|state| {
            state.set_len(total.max(done) as u64);
            state.set_pos(done as u64);
        });
    });
    bar.finish_and_clear();
    result
}
