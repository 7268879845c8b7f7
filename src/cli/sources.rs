//! Gathers a cluster for the read-only commands from files, a live API server, or both.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Common, Persona, path, remark};
use crate::cluster::{Api, ApiError, Page, Source, list, served_release, served_version};
use crate::config::Config;
use crate::engine::Options;
use crate::simulate::{Cluster, Collection, Inventory, ReadKind};

const MAX_FOLDER_DEPTH: usize = 32;

#[derive(clap::Args)]
pub struct Inputs {
    /// A file, a folder, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub(super) files: Vec<PathBuf>,
    /// Lay the files over the live cluster. Implied by --kubeconfig or --context, and if the files have no nodes
    #[arg(long)]
    live: bool,
    /// The namespace for a name or a manifest that states none
    #[arg(short, long)]
    pub(super) namespace: Option<String>,
}

/// The objects of a cluster, or the cluster made from them.
pub struct Gathered<T> {
    pub cluster: T,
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

fn open(path: &Path) -> Result<std::fs::File> {
    std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads the files of a folder. One that holds no object at all, such as a dashboard, is skipped. One that cannot
/// be parsed is an error, since it may be a manifest with a mistake. Returns the name of the last that was read.
fn read_folder(folder: &Path, objects: &mut impl Collection) -> Result<String> {
    let (mut paths, mut last) = (Vec::new(), String::new());
    find_manifests(folder, 0, &mut paths)?;
    anyhow::ensure!(!paths.is_empty(), "{} holds no .yaml, .yml or .json file", folder.display());
    for path in paths {
        let (name, before) = (path.display().to_string(), objects.count());
        match objects.read(&name, open(&path)?) {
            Ok(()) => last = name,
            Err(error) if error.is_foreign && objects.count() == before => objects.skip_file(),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(last)
}

/// Returns the name of the last file that was read.
pub(super) fn read_files(paths: &[PathBuf], objects: &mut impl Collection) -> Result<String> {
    let mut name = String::new();
    for path in paths {
        if path.is_dir() {
            name = read_folder(path, objects)?;
        } else if path == Path::new("-") {
            name = "standard input".into();
            objects.read(&name, std::io::stdin().lock())?;
        } else {
            name = path.display().to_string();
            objects.read(&name, open(path)?)?;
        }
    }
    Ok(name)
}

/// Adds the objects of one kind, in one namespace or, if that is empty, in all.
async fn read_kind(
    api: &Api,
    kind: ReadKind,
    version: &str,
    namespace: &str,
    objects: &mut impl Collection,
) -> Result<(), ApiError> {
    let mut listed = objects.empty();
    let take = |page: Page<'_>| {
        if page.number == 1 {
            listed = objects.empty();
        }
        let errors =
            page.items.into_iter().filter_map(|json| listed.read_listed(version, kind.name, json).err());
        errors.for_each(|error| remark(&format!("warning: left out of {error}")));
    };
    list(api, version, namespace, kind.plural, take).await?;
    listed.coverage().kinds.insert(kind.name.into());
    objects.overlay(listed);
    Ok(())
}

/// Reads all that it may. Someone who may not list the pods of every namespace gets those of `namespace`.
async fn read_cluster(api: &Api, namespace: &str, objects: &mut impl Collection) -> Result<()> {
    let (mut forbidden, mut unread) = (Vec::new(), Vec::new());
    for kind in ReadKind::all() {
        let served = match kind.is_optional {
            true => served_version(api, kind.plural, kind.api_versions).await,
            false => Some(kind.api_versions[0]),
        };
        let Some(version) = served else { continue };
        let mut result = read_kind(api, kind, version, "", objects).await;
        if result.as_ref().is_err_and(|error| error.code() == Some(403)) {
            forbidden.push(kind.resource());
            if kind.name == "Pod" {
                objects.coverage().only_namespace = Some(namespace.into());
            }
            if kind.is_namespaced {
                result = read_kind(api, kind, version, namespace, objects).await;
            }
            // With the other namespaces' pods out of sight, nothing else of theirs is missed.
            if result.is_err() || objects.coverage().only_namespace.is_none() {
                unread.push(kind.resource());
            }
        }
        match result {
            Err(error) if error.code() == Some(403) || (error.code() == Some(404) && version != "v1") => {}
            Err(error) => bail!("cannot list {}: {error}", kind.plural),
            Ok(()) => {}
        }
    }
    let lacking = format!("missing the permission to list, in all namespaces: {}", forbidden.join(", "));
    if unread.iter().any(|plural| matches!(plural.as_str(), "nodes" | "pods")) {
        bail!(lacking);
    } else if !forbidden.is_empty() {
        remark(&format!("warning: the answer may be wrong; {lacking}"));
    }
    objects.coverage().forbidden = unread;
    objects.coverage().release = served_release(api).await;
    Ok(())
}

impl Inputs {
    /// Reads the cluster into the collection that `start` makes for its namespace.
    pub(super) fn collect<C: Collection>(
        &self,
        common: &Common,
        start: impl FnOnce(&str) -> C,
    ) -> Result<Gathered<C>> {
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
        let mut objects = start(&namespace);
        let last_file = read_files(&self.files, &mut objects)?;
        if api.is_none() && !objects.coverage().kinds.contains("Node") {
            api = runtime.block_on(Api::connect_to_read(&source)).ok();
            api.iter().for_each(|api| {
                remark(&format!(
                    "The files have no nodes, so they are laid over the cluster at {}.",
                    api.server
                ))
            });
        }
        if let Some(api) = api {
            let mut live = objects.empty();
            runtime.block_on(read_cluster(&api, &namespace, &mut live))?;
            live.overlay(objects);
            objects = live;
        }
        Ok(Gathered { cluster: objects, namespace, last_file })
    }

    pub(super) fn gather(&self, common: &Common, persona: Persona) -> Result<Gathered<Cluster>> {
        let config = Config::resolve(common.document()?, persona.scheduler_name())
            .with_context(|| common.config_origin())?;
        let Gathered { cluster: inventory, namespace, last_file } = self.collect(common, Inventory::new)?;
        let features = common.release.features(inventory.release())?;
        if let Some(caveat) = features.release.caveat() {
            remark(&format!("warning: {caveat}"));
        }
        let cluster =
            Cluster::new(inventory, config, Options { features, ..common.engine_options(persona) })?;
        Ok(Gathered { cluster, namespace, last_file })
    }
}

/// Shows a bar on a terminal while `work` runs. `work` reports how many steps are done, and out of how many.
pub fn with_progress<T>(task: &str, work: impl FnOnce(&dyn Fn(usize, usize)) -> T) -> T {
    let bar = if std::io::stderr().is_terminal() {
        indicatif::ProgressBar::no_length()
    } else {
        indicatif::ProgressBar::hidden()
    };
    let style =
        indicatif::ProgressStyle::with_template(&format!("{task} {{bar:30}} {{human_pos}}/{{human_len}}"));
    bar.set_style(style.unwrap_or(bar.style()));
    let result = work(&|done, total| {
        bar.update(|state| {
            state.set_len(total.max(done) as u64);
            state.set_pos(done as u64);
        });
    });
    bar.finish_and_clear();
    result
}
