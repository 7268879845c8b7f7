//! Headless Chromium, driven through its DevTools protocol over a pair of pipes. It can resolve no name.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use base64::Engine;
use serde_json::{Value, json};

use super::process::{Process, isolated};
use super::{repository, until};

const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--hide-scrollbars",
];

/// A browser with one tab. It ends when its pipes close, so it cannot outlive the test.
pub struct Browser {
    pipe: BufReader<UnixStream>,
    session: Value,
    calls: u64,
    /// The address of everything that a page has asked for.
    pub requests: Vec<String>,
    _process: Process,
    _home: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let found = Command::new(repository("scripts/browser")).stderr(Stdio::inherit()).output().unwrap();
        assert!(found.status.success(), "scripts/browser failed");
        let home = tempfile::tempdir().unwrap();
        let mut command = isolated(String::from_utf8(found.stdout).unwrap().trim(), home.path());
        command.args(FLAGS).arg(format!("--user-data-dir={}", home.path().display()));
        // SAFETY: geteuid has no preconditions.
        if unsafe { libc::geteuid() } == 0 {
            command.arg("--no-sandbox");
        }
        let (ours, theirs) = UnixStream::pair().unwrap();
        let descriptor = theirs.as_raw_fd();
        // SAFETY: these calls are async-signal-safe. Chromium reads from descriptor 3 and writes to 4.
        unsafe {
            command.pre_exec(move || {
                for wanted in [3, 4] {
                    libc::dup2(descriptor, wanted);
                    libc::fcntl(wanted, libc::F_SETFD, 0);
                }
                Ok(())
            });
        }
        let process = Process::start(command, home.path().join("browser.log"));
        drop(theirs);
        ours.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let (pipe, requests) = (BufReader::new(ours), Vec::new());
        let mut browser =
            Self { pipe, session: Value::Null, calls: 0, requests, _process: process, _home: home };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].clone();
        browser.call("Network.enable", json!({}));
        let screen = json!({"width": 1280, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", screen);
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.pipe.get_mut().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut line = Vec::new();
            self.pipe.read_until(0, &mut line).unwrap();
            assert_eq!(line.pop(), Some(0), "the browser has gone");
            let mut message: Value = serde_json::from_slice(&line).unwrap();
            if message["method"] == "Network.requestWillBeSent" {
                self.requests.push(message["params"]["request"]["url"].as_str().unwrap().into());
            } else if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {}", message["error"]);
                return message["result"].take();
            }
        }
    }

    /// The value of a JavaScript expression.
    pub fn ask(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {}", answer["exceptionDetails"]);
        answer["result"]["value"].take()
    }

    /// Loads a file afresh. With some text to `find`, the browser searches for it as its find bar would.
    pub fn open(&mut self, page: &Path, find: Option<&str>) {
        let escape = |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
        let fragment = find.map(|text| format!("#:~:text={}", escape(text))).unwrap_or_default();
        for (url, protocol) in
            [("about:blank".into(), "about:"), (format!("file://{}{fragment}", page.display()), "file:")]
        {
            self.call("Page.navigate", json!({"url": url}));
            let has_loaded =
                format!("location.protocol == '{protocol}' && document.readyState == 'complete'");
            until("the page to load", || self.ask(&has_loaded) == true);
        }
    }

    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "ArrowLeft" => (37, ""),
            "ArrowRight" => (39, ""),
            _ => panic!("unknown key {key}"),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "code": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Presses Tab until the focus is on an element that the selector matches.
    pub fn tab_to(&mut self, selector: &str) {
        for _ in 0..100 {
            self.press("Tab");
            if self.ask(&format!("document.activeElement.matches({})", json!(selector))) == true {
                return;
            }
        }
        panic!("the keyboard does not reach {selector}");
    }

    /// What a reader sees in the first element that the selector matches, with single spaces between the words.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.ask(&format!("document.querySelector({})?.innerText ?? ''", json!(selector)));
        text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The visible part of the page, as a PNG.
    pub fn screenshot(&mut self) -> Vec<u8> {
        let shot = self.call("Page.captureScreenshot", json!({}));
        base64::engine::general_purpose::STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }
}
