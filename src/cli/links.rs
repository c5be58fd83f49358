//! Lets the program stand in for `sendmail` and `mailq`, through links of those names.

use std::ffi::OsString;
use std::path::Path;

/// The names under which a link to the program stands for a command.
pub const LINKS: [(&str, &str); 2] =
    [("sendmail", "bird-relay sendmail"), ("mailq", "bird-relay queue list")];

/// The command line, with a link's name replaced by the command that it stands for.
pub fn arguments() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let is_called = |link: &str| words.first().is_some_and(|name| Path::new(name).ends_with(link));
    if let Some((_, command)) = LINKS.into_iter().find(|(link, _)| is_called(link)) {
        words.splice(..1, command.split(' ').map(Into::into));
    }
    words
}
