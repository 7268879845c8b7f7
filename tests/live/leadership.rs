//! A replica that cannot schedule never keeps another from doing so.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::proxy::{Fault, proxy};
use crate::support::http::{curl, metric};
use crate::support::objects::{Merge, config_file, node, pod};
use crate::support::plane::Plane;
use crate::support::process::free_port;
use crate::support::{eventually, pause, until};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

/// A replica of the scheduler `name`, which reaches the API server at `port`.
fn replica(plane: &Plane, name: &str, port: u16, delays_cache: bool) -> Command {
    let config = config_file(json!({
        "clientConnection": {"kubeconfig": plane.kubeconfig_via(port, json!({"token": plane.token("admin")}))},
        "leaderElection": {"leaseDuration": "8s", "renewDeadline": "7s", "retryPeriod": "500ms"},
        "profiles": [{"schedulerName": name}],
        "delayCacheUntilActive": delays_cache,
    }));
    let mut command = plane.berth_command(&["--leader-elect", "--config"]);
    command.arg(plane.file("config.json", &config));
    command
}

fn holder(plane: &Plane, name: &str) -> Option<String> {
    Some(plane.api.try_get(&format!("{LEASE}/{name}")).ok()?["spec"]["holderIdentity"].as_str()?.to_owned())
}

/// A process whose standard output and error are a full pipe that nobody reads.
struct Muffled {
    child: Child,
    _pipe: std::io::PipeReader,
}

impl Muffled {
    fn start(mut command: Command) -> Self {
        let (reader, mut writer) = std::io::pipe().unwrap();
        // SAFETY: the descriptor is open, and the call only reads its capacity.
        let capacity = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
        writer.write_all(&vec![b'\n'; capacity.try_into().unwrap()]).unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        Self { child, _pipe: reader }
    }

    fn exit_code(&mut self) -> Option<i32> {
        eventually("the process to exit", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Muffled {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The three cases share one test, so that they share the minute that two of them must wait.
#[test]
fn a_blind_replica_stays_away_from_the_lease_or_leaves_it() {
    let plane = Plane::start();
    let never = proxy(&plane, |request| request.contains("/csinodes?").then_some(Fault::Answer(403)));
    // The watch of services ends at its first event, and what meets the next one is up to the test.
    let fault = Arc::new(Mutex::new(Some(Fault::Cut)));
    let chosen = Arc::clone(&fault);
    let later =
        proxy(
            &plane,
            move |request| {
                if request.contains("/services?watch") { *chosen.lock().unwrap() } else { None }
            },
        );
    let mut unsynced = plane.spawn(replica(&plane, "unsynced", never.port, false));
    let mut delayed = plane.spawn(replica(&plane, "delayed", never.port, true));
    let mut blinded = Muffled::start(replica(&plane, "blinded", later.port, false));
    let first_holders = ["delayed", "blinded"].map(|name| eventually("a leader", || holder(&plane, name)));
    // This standby syncs, and then goes blind with the leader.
    let mut blind_standby = plane.spawn(replica(&plane, "blinded", later.port, false));
    until("the standby", || blind_standby.log().contains("waiting for the lease"));
    *fault.lock().unwrap() = Some(Fault::Answer(403));
    let service = json!({"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]}});
    plane.api.create(&service.with(json!({"metadata": {"name": "cut", "namespace": "default"}})));

    assert_eq!(delayed.exit().code(), Some(1));
    assert!(delayed.log().contains("leaving the lease to another replica: cannot watch csinodes"));
    assert_eq!(blinded.exit_code(), Some(1));
    // Longer than the lease lasts.
    pause(10_000);
    assert!(unsynced.is_running() && blind_standby.is_running());
    assert_eq!(holder(&plane, "unsynced"), None);
    assert_eq!(["delayed", "blinded"].map(|name| holder(&plane, name).unwrap()), first_holders);

    plane.api.create(&node("a", 4));
    let _healthy = ["unsynced", "delayed"].map(|name| plane.spawn(replica(&plane, name, plane.port, true)));
    *fault.lock().unwrap() = None;
    for name in ["unsynced", "delayed", "blinded"] {
        plane.api.create(&pod(name, "1").with(json!({"spec": {"schedulerName": name}})));
        plane.await_node(name);
    }
}

#[test]
fn output_that_nobody_reads_holds_up_neither_scheduling_nor_shutdown() {
    let (plane, port) = (Plane::start(), free_port());
    let flags = ["--leader-elect", "-v=2", &format!("--metrics-address=127.0.0.1:{port}")];
    let mut berth = Muffled::start(plane.berth_command(&flags));
    plane.api.create(&node("a", 64));
    plane.api.create_all((0..50).map(|n| pod(&format!("job-{n}"), "1")));
    plane.await_replicas("job", 50, 0);
    let metrics = curl(&format!("http://127.0.0.1:{port}/metrics"), &[]).1;
    assert_eq!(metric(&metrics, "leader_election_master_status"), 1.0);
    assert!(metrics.contains("\nberth_log_lines_dropped_total 0\n"));
    // SAFETY: the id is that of our own child, which has not been waited for.
    assert_eq!(unsafe { libc::kill(berth.child.id() as i32, libc::SIGTERM) }, 0);
    assert_eq!(berth.exit_code(), Some(0));
    assert_eq!(holder(&plane, "kube-berth").unwrap(), "");
}
