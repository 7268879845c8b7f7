//! Changes one volume or claim, by reading it and writing it back.
//!
//! An edit works on the server's own JSON, so no field that kube-berth does not know is lost. It keeps the
//! resourceVersion that it read, so nobody else's change is overwritten.

use http::Method;
use serde_json::Value;

use crate::cluster::writes::Writer;
use crate::cluster::writes::delivery::{Fate, Finding, Sort, Write, deliver};
use crate::cluster::{ApiError, paths};
use crate::engine::Outcome;
use crate::model::{Key, Kind, Object, Str};

/// Changes an object's JSON, or says why the object must be left alone.
///
/// It is applied afresh to each version that is read. On an object that already has the change it must do nothing,
/// since that is how a write whose reply was lost is recognised.
pub type Change<'a> = &'a (dyn Fn(&mut Value) -> Result<(), String> + Sync);

/// The part of an object that a change is to. The API server has a path for each.
#[derive(Clone, Copy)]
pub enum Part {
    MetadataAndSpec,
    Status,
}

/// One change on its way to one object.
struct Edit<'a> {
    writer: &'a Writer,
    kind: Kind,
    path: String,
    part: Part,
    change: Change<'a>,
    /// The object as it was last read, with the change applied. Every send follows a read.
    changed: Value,
}

impl Edit<'_> {
    /// Shows the engine a version of the object at once. The engine ends its reservation when it hears that the
    /// writes are over, which may be before the watch delivers them.
    async fn show(&self, json: &Value) {
        if let Ok(object) = Object::from_value(self.kind, json) {
            self.writer.report(Outcome::Written(object)).await;
        }
    }
}

impl Write for Edit<'_> {
    const SORT: Sort = Sort::Edit;

    fn version(&self) -> Option<Str> {
        version_of(&self.changed)
    }

    async fn send(&self) -> Result<(), ApiError> {
        let path = match self.part {
            Part::MetadataAndSpec => self.path.clone(),
            Part::Status => format!("{}/status", self.path),
        };
        let written = self.writer.api.exchange(Method::PUT, &path, &self.changed).await?;
        self.show(&written).await;
        Ok(())
    }

    async fn read(&mut self) -> Result<Finding, ApiError> {
        let current = match self.writer.api.get(&self.path).await {
            Err(error) if error.code() == Some(404) => {
                return Ok(Finding::Impossible { version: None, cause: error });
            }
            reply => reply?,
        };
        self.show(&current).await;
        let version = version_of(&current);
        self.changed = current.clone();
        Ok(match (self.change)(&mut self.changed) {
            Err(reason) => Finding::Impossible { version, cause: ApiError::refusal(reason) },
            Ok(()) if self.changed == current => Finding::Landed,
            Ok(()) => Finding::Wanted { version },
        })
    }
}

fn version_of(object: &Value) -> Option<Str> {
    object["metadata"]["resourceVersion"].as_str().map(Str::from)
}

impl Writer {
    /// When this returns, the engine has been shown the last version that was read or written, and no try of the
    /// write can still land.
    pub(super) async fn edit(
        &self,
        kind: Kind,
        key: &Key,
        part: Part,
        change: Change<'_>,
    ) -> Result<(), ApiError> {
        let path = paths::object(kind, key);
        match deliver(Edit { writer: self, kind, path, part, change, changed: Value::Null }).await {
            Fate::Landed => Ok(()),
            Fate::Failed { cause, .. } => Err(cause),
            // No read of an edit finds this. If one ever does, the pod must not be bound as if it had its claim.
            Fate::Overtaken => Err(ApiError::refusal("it has changed")),
        }
    }
}
