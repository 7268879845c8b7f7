//! Child processes that cannot reach an ambient cluster, and that die with their harness.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use super::{eventually, repository};

/// The folder that `scripts/binaries` gives for a version, or for `tools`.
pub fn binaries(wanted: &str) -> PathBuf {
    let output =
        Command::new(repository("scripts/binaries")).arg(wanted).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "scripts/binaries {wanted} failed");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Below the range that the kernel gives to clients, so that nothing takes it before its server does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let next =
        || 20_000 + ((std::process::id() % 100) as u16 * 120 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000;
    std::iter::repeat_with(next)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub fn isolated(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", home)
        .env("KUBECONFIG", home.join("kubeconfig"))
        .env("PATH", "/usr/bin:/bin");
    command.current_dir(repository("")).stdin(Stdio::null());
    #[cfg(target_os = "linux")]
    // SAFETY: prctl is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    command
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(command: &mut Command) -> Finished {
    let Output { status, stdout, stderr } = command.output().unwrap();
    Finished {
        code: status.code(),
        stdout: String::from_utf8(stdout).unwrap(),
        stderr: String::from_utf8(stderr).unwrap(),
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let finished = finish(command);
    assert_eq!(finished.code, Some(0), "{command:?}\n{}{}", finished.stdout, finished.stderr);
    finished.stdout
}

pub struct Process {
    child: Child,
    command: Command,
    pub log_path: PathBuf,
}

impl Process {
    pub fn start(mut command: Command, log_path: PathBuf) -> Self {
        let log = File::options().create(true).append(true).open(&log_path).unwrap();
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Self { child, command, log_path }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log_path).unwrap_or_default()).into()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the id is that of our own child, which has not been waited for.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    pub fn exit(&mut self) -> ExitStatus {
        eventually("a process to exit", || self.child.try_wait().unwrap())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    /// Later flags override earlier ones.
    pub fn restart_with(&mut self, flag: &str) {
        self.command.arg(flag);
        self.restart();
    }

    /// Over all its threads, past and present.
    #[cfg(target_os = "linux")]
    pub fn cpu_time(&self) -> Duration {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both calls only write to the locals that they are given.
        unsafe {
            assert_eq!(libc::clock_getcpuclockid(self.child.id() as i32, &mut clock), 0);
            assert_eq!(libc::clock_gettime(clock, &mut time), 0);
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    pub fn memory(&self, field: &str) -> u64 {
        memory_of(&self.child.id().to_string(), field)
    }
}

/// A field of a process's status, such as `VmHWM`, in bytes.
pub fn memory_of(process: &str, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}

/// Makes allocation beyond this fail, in this process and its children.
pub fn cap_memory(bytes: u64) {
    // SAFETY: setrlimit only reads its argument, and is async-signal-safe.
    unsafe { libc::setrlimit(libc::RLIMIT_DATA, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) };
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let tail: Vec<_> =
                log.lines().rev().take(4).map(|line| &line[..line.floor_char_boundary(400)]).collect();
            eprintln!(
                "--- {}\n{}",
                self.log_path.display(),
                tail.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
        }
    }
}
