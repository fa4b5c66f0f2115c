//! Follows a guide of the manual as its reader would, in one shell.
//!
//! | A block marked | Is |
//! |---|---|
//! | `sh` | Commands that must succeed |
//! | `console` | Commands after `$ `, which may fail, and lines that they print, in which `...` stands for anything |
//! | Anything else | A file, named by the last code span before it |

use std::path::Path;
use std::{env, fs};

use super::{command, prefix};

const END_OF_BLOCK: &str = "--- the end of a block of the guide";

/// Runs `preparation`, and then the page's sections that `wants` picks by their headings.
#[track_caller]
pub fn follow_guide(page: &str, wants: impl Fn(&str) -> bool, preparation: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let text = fs::read_to_string(root.join("docs").join(page)).unwrap();
    let text =
        text.replace("--git URL", r#"--path "$CHECKOUT""#).replace("CHECKOUT/", r#""$CHECKOUT"/"#);
    let sections = text.split("\n## ").filter(|section| wants(section.lines().next().unwrap()));
    let (steps, expected): (String, Vec<_>) = sections.flat_map(steps).unzip();
    assert!(expected.iter().any(|lines| !lines.is_empty()), "{page} promises no output there");

    // Outside the checkout, whose workspace would take in a new crate.
    let folder = env::temp_dir().join(format!("candor-{page}-{}", std::process::id()));
    fs::create_dir(&folder).unwrap();
    let mut shell = command("timeout");
    shell.args(["900", "bash", "-ec", &format!("exec 2>&1\n{preparation}\n{steps}")]);
    shell.env("PATH", format!("{}:{}", prefix().join("bin").display(), env::var("PATH").unwrap()));
    let output = shell.env("CHECKOUT", root).current_dir(&folder).output().unwrap();
    fs::remove_dir_all(&folder).unwrap();

    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "a command of {page} has failed:\n{printed}");
    for (printed, expected) in printed.split(END_OF_BLOCK).zip(expected) {
        for pattern in expected {
            let is_found = printed.lines().any(|line| fits(line, pattern));
            assert!(is_found, "{page} promises {pattern:?}, but the output is:\n{printed}");
        }
    }
}

/// Each block as a script, with the lines that it must print.
fn steps(section: &str) -> Vec<(String, Vec<&str>)> {
    let parts: Vec<_> = section.split("```").collect();
    parts.chunks_exact(2).map(|pair| step(pair[0], pair[1])).collect()
}

fn step<'a>(prose: &str, block: &'a str) -> (String, Vec<&'a str>) {
    let (script, expected) = match block.split_once('\n').unwrap() {
        ("sh", commands) => (commands.into(), Vec::new()),
        ("console", session) => {
            let (commands, lines): (Vec<_>, _) =
                session.lines().partition(|it| it.starts_with("$ "));
            let commands: Vec<_> = commands.iter().map(|line| &line[2..]).collect();
            // Only a job that is to show a mistake may fail.
            let may_fail = commands.iter().any(|it| it.contains("./bugs"));
            let mode = if may_fail { "+e" } else { "-e" };
            (format!("set {mode}\n{}\nset -e\n", commands.join("\n")), lines)
        }
        (_, contents) => {
            let name = prose.rsplit('`').nth(1).expect("the text names the file");
            let save =
                format!("mkdir -p $(dirname {name})\ncat > {name} << 'EOF'\n{contents}EOF\n");
            (save, Vec::new())
        }
    };
    (format!("{script}echo {END_OF_BLOCK}\n"), expected)
}

fn fits(line: &str, pattern: &str) -> bool {
    let mut pieces = pattern.split("...").map(str::trim);
    pieces.try_fold(line, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}
