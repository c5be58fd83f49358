//! The configuration file: its keys, their defaults, and the mistakes that can be made in it.

mod aliases;
mod environment;
mod file;
mod findings;
mod limits;
mod listener;
mod mistake;
mod named_files;
mod pickup;
mod placeholder;
mod root;
mod rule_mistakes;
mod rules;
mod secret;
mod secret_mistakes;
mod tables;
mod upstream;
mod upstream_mistakes;
mod validate;

pub use self::environment::{misspelt_variables, variables_in_use};
pub use self::file::SYSTEM_FILE;
pub use self::limits::Limits;
pub use self::listener::{Auth, Listener, Tls, User};
pub use self::pickup::Pickup;
pub use self::root::Config;
pub use self::secret::Secret;
pub use self::tables::{Api, Bounces, Cluster, Http, Log, LogFormat, LogLevel, Notices, Spool};
pub use self::upstream::{HostTls, SmtpHost, Upstream, leads_to};
pub use self::upstream_mistakes::check_base_url;
pub use crate::rules::OnExhausted;
