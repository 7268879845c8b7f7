//! `-o html`, as someone with a browser and only a keyboard meets it.

use std::path::PathBuf;

use super::*;
use crate::support::browser::Browser;
use crate::support::until;

const OPEN_NODE: &str = "details[name=node][open] > div";

/// Writes the page of a command into the folder.
fn page(folder: &tempfile::TempDir, arguments: &str, cluster: &[Value]) -> PathBuf {
    let path = folder.path().join("page.html");
    std::fs::write(&path, shown(&format!("{arguments} -o html"), cluster)).unwrap();
    path
}

fn tile(node: &str) -> String {
    format!("summary[title^='{node}']")
}

fn level(browser: &mut Browser, node: &str) -> Value {
    browser.ask(&format!(
        "getComputedStyle(document.querySelector({})).getPropertyValue('--now')",
        json!(tile(node))
    ))
}

fn shop() -> Vec<Value> {
    let mut cluster = nodes(3);
    cluster[2] = cluster[2].take().with(
        json!({"metadata": {"labels": {"pool": "gpu"}}, "status": {"allocatable": {"nvidia.com/gpu": "8"}}}),
    );
    cluster.extend(running(&deployment("web", 3, "1").with(one_per(HOST, "web")), &["n1", "n2", "n3"]));
    cluster.extend(running(&deployment("api", 1, "2"), &["n1"]));
    cluster
}

#[test]
fn the_page_works_by_keyboard_and_finds_a_pod() {
    let (folder, mut browser) = (tempfile::tempdir().unwrap(), Browser::start());
    let path = page(&folder, "simulate --drain n1", &shop());
    browser.open(&path, None);
    assert_eq!(browser.text("h1"), "1 pod placed, 1 Pending, on 3 nodes; 2 evicted.");
    assert_has(browser.text("#stuck"), "Deployment default/web Pods: 2 of 3");
    assert_has(browser.text("#stuck"), "Fix: ");
    assert_eq!(browser.text(&tile("n1")), "= n1 0%");
    assert_eq!(level(&mut browser, "n1"), "calc(0 * 1%)");

    browser.tab_to("#after");
    browser.press("ArrowLeft");
    assert_eq!(browser.text(&tile("n1")), "n1 75%");
    assert_eq!(level(&mut browser, "n1"), "calc(75 * 1%)");
    assert_eq!(browser.text(".whole"), "Whole cluster 3 nodes · 5 of 12 · 41%");
    browser.tab_to("#r0");
    browser.press("ArrowLeft");
    assert_eq!(browser.text("label:has([name=resource]:checked)"), "nvidia.com/gpu");
    assert_eq!(browser.text(".whole"), "Whole cluster 3 nodes · 0 of 8 · 0%");
    assert_eq!(level(&mut browser, "n1"), "calc(0 * 1%)");

    browser.tab_to(&tile("n1"));
    assert_eq!(browser.text(OPEN_NODE), "");
    browser.press("Enter");
    assert_has(browser.text(OPEN_NODE), "n1, cordoned after cpu: 3 of 4 → 0 of 4");
    assert_has(browser.text(OPEN_NODE), "Pods that leave default/api-0 default/web-0");

    // With too many nodes for names, a search for a pod still opens the right one.
    let mut large: Vec<_> = (0..100).map(|n| zoned(&format!("n{n}"), &format!("z{}", n % 3), 4)).collect();
    large.extend((0..100).map(|n| stored(pod(&format!("job-{n}x"), "1").with(on(&format!("n{n}"))))));
    browser.open(&page(&folder, "explain --all", &large), Some("default/job-87x"));
    until("the search to open a node", || !browser.text(OPEN_NODE).is_empty());
    assert_has(browser.text(OPEN_NODE), "n87 cpu: 1 of 4");
    assert_eq!(browser.ask("document.querySelector('#before')"), Value::Null);

    browser.open(&page(&folder, &format!("check --lose {ZONE}"), &shop()), None);
    assert_has(browser.text("h1"), "Failed: the change causes 1 problem");
    assert_has(browser.text("#map"), "The map shows the worst loss, that of topology.kubernetes.io/zone=z1.");
    assert_eq!(browser.text(&tile("n1")), "× n1 –");

    let roomy = [nodes(2), running(&deployment("web", 2, "1"), &["n1", "n2"])].concat();
    browser.open(&page(&folder, "plan shrink", &roomy), None);
    assert_has(browser.text("h1"), "Remove 1 of 2 nodes");
    assert_eq!([browser.text(&tile("n1")), browser.text(&tile("n2"))], ["× n1 –", "n2 50%"]);
    assert_has(browser.text(".code"), "kubectl cordon n1");
    assert!(browser.requests.iter().all(|url| url.contains("/page.html")), "{:?}", browser.requests);
}

#[test]
fn hostile_names_stay_text_on_the_page() {
    const NAME: &str =
        "\"'></summary></style></title><img src=x onerror=\"document.title='taken'\"><script>1</script>&lt;";
    let labels = json!({ZONE: NAME, "pool": format!("\u{202e}{NAME}")});
    let hostile = stored(node(NAME, 4).with(json!({"metadata": {"labels": labels}})));
    let resource = format!("hugepages-{NAME}");
    let cluster = [
        hostile.with(json!({"status": {"allocatable": {&resource: "1"}}})),
        stored(pod(NAME, "1").with(on(NAME))),
        stored(pod(&format!("big{NAME}"), "9")),
    ];
    let (folder, mut browser) = (tempfile::tempdir().unwrap(), Browser::start());
    for arguments in ["simulate", "explain --all", "check --lose node"] {
        browser.open(&page(&folder, arguments, &cluster), None);
        assert_eq!(browser.ask("document.querySelectorAll('img, script, [onerror]').length"), 0);
        assert_has(browser.ask("document.title"), "kube-berth");
        assert_eq!(browser.text(".zone b"), NAME);
        assert_eq!(browser.text(".pool b"), format!("Pool \\u{{202e}}{NAME}"));
        assert_eq!(browser.text("label:has(#r3)"), resource);
        assert_eq!(browser.text(".tiles b"), NAME);
        assert_has(browser.text("#stuck"), NAME);
        browser.tab_to(".tiles summary");
        browser.press("Enter");
        assert_has(browser.text(OPEN_NODE), &format!("default/{NAME}"));
    }
    for arguments in ["plan shrink", "plan grow"] {
        browser.open(&page(&folder, arguments, &cluster), None);
        assert_eq!(browser.ask("document.querySelectorAll('img, script, [onerror]').length"), 0);
        assert_has(browser.text("table"), NAME);
    }
    assert!(browser.requests.iter().all(|url| url.contains("/page.html")), "{:?}", browser.requests);
}

#[test]
fn only_answers_about_a_whole_cluster_have_a_page() {
    for arguments in ["explain web-0", "capacity web"] {
        let finished = berth(&format!("{arguments} -f INPUT -o html"), documents(&shop()));
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""));
        assert_has(finished.stderr, "html");
    }
}
