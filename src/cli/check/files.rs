//! Checks the certificates, the spool's directory, and who can read the secrets.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use jiff::Timestamp;
use rustix::fs::Access;
use rustix::process::geteuid;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::findings::{GIVE_ACCESS, Report};
use crate::admin::format::span;
use crate::cli::permission;
use crate::config::{Config, Listener, Tls};
use crate::server::{front::load_certificate, spool_path};
use crate::spool::{Directory, Purpose};

/// Renewal usually starts a month ahead, so by now it has failed for a while.
const EXPIRY_WARNING: i64 = 14 * 86_400;

pub fn check(config: &Config, purpose: Purpose, report: &mut Report) {
    for (index, listener) in config.listener.iter().enumerate() {
        if listener.tls_mode() != Tls::None {
            certificate(&config.place(&format!("listener[{index}].certificate")), listener, report);
        }
    }
    let path = spool_path(config, purpose);
    let path = std::path::absolute(&path).unwrap_or(path);
    spool(config, &path, purpose, report);
    secrets(config, owner(&path).map(|owner| owner.uid()), report);
}

fn certificate(place: &str, listener: &Listener, report: &mut Report) {
    const SUBJECT: &str = "certificate";
    const RENEW: &str = "Renew it, then run `bird-relay reload`.";
    let chain = match load_certificate(listener) {
        Ok(certified) => certified.map(|certified| certified.cert).unwrap_or_default(),
        Err(error) => {
            let advice = if permission::is_denied(&error) {
                GIVE_ACCESS
            } else {
                "Name a PEM chain, leaf first, and the key that belongs to it."
            };
            return report.fail(SUBJECT, format_args!("{place}: {error:#}"), advice);
        }
    };
    let now = Timestamp::now().as_second();
    for (depth, der) in chain.iter().enumerate() {
        // `Raw`, since clients accept serial numbers that RFC 5280 does not.
        let Ok(parsed) = CertificateInner::<Raw>::from_der(der) else {
            let message = format!("{place}: certificate {} of the chain is damaged", depth + 1);
            return report.fail(SUBJECT, message, "Copy the chain again from its issuer.");
        };
        let parsed = parsed.tbs_certificate();
        let alternatives = parsed.get_extension::<SubjectAltName>().ok().flatten();
        let names = alternatives.iter().flat_map(|(_, names)| &names.0);
        let names: Vec<_> = names
            .filter_map(|name| {
                if let GeneralName::DnsName(name) = name { Some(name.as_str()) } else { None }
            })
            .collect();
        let name = if names.is_empty() { parsed.subject().to_string() } else { names.join(", ") };
        let what =
            format!("{}: {}{name}", listener.address, if depth > 0 { "issuer " } else { "" });
        let validity = parsed.validity();
        let [from, until] = [validity.not_before, validity.not_after]
            .map(|it| it.to_unix_duration().as_secs() as i64);
        let left = span(until.abs_diff(now));
        match until - now {
            // Clients may find another path to a root.
            ..0 if depth > 0 => {
                report.warn(SUBJECT, format_args!("{what} expired {left} ago"), RENEW)
            }
            ..0 => report.fail(SUBJECT, format_args!("{what} expired {left} ago"), RENEW),
            _ if now < from => report.fail(
                SUBJECT,
                format_args!("{what} is not valid for another {}", span(from.abs_diff(now))),
                "Check this machine's clock.",
            ),
            0..EXPIRY_WARNING => {
                report.warn(SUBJECT, format_args!("{what} expires in {left}"), RENEW)
            }
            _ if depth > 0 => {}
            _ => {
                let date = Timestamp::from_second(until).unwrap_or(Timestamp::MAX);
                report.ok(SUBJECT, format_args!("{what}, valid until {}", date.strftime("%F")));
            }
        }
    }
}

fn spool(config: &Config, path: &Path, purpose: Purpose, report: &mut Report) {
    const SUBJECT: &str = "spool";
    let shown = path.display();
    let Some(nearest) = path.ancestors().find(|folder| folder.exists()) else { return };
    if !nearest.is_dir() {
        let message = format!("{} is not a directory", nearest.display());
        return report.fail(SUBJECT, message, "Set spool.path to a directory.");
    }
    if let Err(error) = rustix::fs::access(nearest, needed_access(true)) {
        let advice = "Run this as the relay's user or with sudo, or give that user the directory.";
        let message = format!("{shown}: cannot read and write {}: {error}", nearest.display());
        return report.fail(SUBJECT, message, advice);
    }
    let exists = match Directory::inspect(path, purpose) {
        Ok(format) => format.is_some(),
        Err(error) => {
            let advice = "Put that right, or set spool.path to another directory.";
            return report.fail(SUBJECT, format_args!("{shown}: {error}"), advice);
        }
    };
    let before = report.findings.len();
    let mut state = "made at the first start";
    if let Some((folder, owner)) = fs::metadata(path).ok().zip(owner(path)).filter(|_| exists) {
        // In a folder that is not its own, the relay depends on the group's rights.
        let (too_open, cure);
        (state, too_open, cure) = match folder.uid() == owner.uid() {
            true => ("for its owner only", 0o077, "700"),
            false => ("shared with its group", 0o007, "o-rwx"),
        };
        if folder.mode() & too_open != 0 {
            let message = format!("{shown} holds mail, and has mode {:o}", folder.mode() & 0o777);
            report.warn(SUBJECT, message, format_args!("Run: chmod {cure} {shown}"));
        }
        if let Some(file) = unusable_file(path, &owner) {
            let message = format!("the relay's user may not read and write {}", file.display());
            let user = if geteuid().is_root() { owner.uid() } else { geteuid().as_raw() };
            report.fail(SUBJECT, message, format_args!("Run: chown -R {user} {shown}"));
        }
    }
    let volume = rustix::fs::statvfs(nearest);
    let free = ByteSize(volume.map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize)));
    let floor = config.spool.min_free;
    if free < floor {
        let message = format!("{shown} has {free} free, under spool.min_free of {floor}");
        report.fail(SUBJECT, message, "Free some space: until then all mail is refused.");
    }
    if report.findings.len() == before {
        report.ok(SUBJECT, format_args!("{shown}, {state}; {free} free"));
    }
}

/// A file of the user that the relay runs as. The folder may be another's, so the segments count
/// first. If those are root's, root may have run `serve` by mistake in the folder of the true owner.
fn owner(spool: &Path) -> Option<Metadata> {
    let segments = fs::metadata(spool.join("segments")).ok();
    segments.filter(|segments| segments.uid() != 0).or_else(|| fs::metadata(spool).ok())
}

fn needed_access(is_folder: bool) -> Access {
    let search = if is_folder { Access::EXEC_OK } else { Access::empty() };
    Access::READ_OK | Access::WRITE_OK | search
}

/// A file of the spool's that would keep the relay from starting.
fn unusable_file(spool: &Path, owner: &Metadata) -> Option<PathBuf> {
    let is_usable = |path: &Path, file: Metadata| {
        if !geteuid().is_root() {
            return rustix::fs::access(path, needed_access(file.is_dir())).is_ok();
        }
        // Root may use every file, so it judges for the owner.
        let by_group = file.gid() == owner.gid() && file.mode() & 0o060 == 0o060;
        owner.uid() == 0 || file.uid() == owner.uid() || by_group
    };
    let inside = |folder| fs::read_dir(spool.join(folder)).into_iter().flatten().flatten();
    let own = ["FORMAT", "lock", "sled", "segments"].map(|name| spool.join(name));
    let mut files =
        own.into_iter().chain(inside("sled").chain(inside("segments")).map(|f| f.path()));
    files.find(|path| fs::metadata(path).is_ok_and(|file| !is_usable(path, file)))
}

/// `relay` is the user that the relay runs as, if its spool shows that.
fn secrets(config: &Config, relay: Option<u32>, report: &mut Report) {
    let keys =
        config.listener.iter().filter_map(|l| l.private_key.as_ref().or(l.certificate.as_ref()));
    let Config { http, cluster, .. } = config;
    let in_config = (http.token.is_some() && http.token_file.is_none())
        || cluster.iter().any(|it| it.redis_url.0.contains('@') && it.redis_url_file.is_none());
    let of_upstreams =
        config.upstream.iter().flat_map(|it| [&it.key_file, &it.password_file]).flatten();
    let files = keys
        .chain(&config.api.key_file)
        .chain(&http.token_file)
        .chain(cluster.iter().flat_map(|it| &it.redis_url_file))
        .chain(of_upstreams)
        .chain(config.source.iter().filter(|_| in_config));
    let files: std::collections::BTreeSet<_> =
        files.filter_map(|f| f.canonicalize().ok()).collect();
    for file in files {
        // The file needs reading, and each folder above it searching.
        let steps = file.ancestors().zip([4].into_iter().chain(std::iter::repeat(1)));
        let steps: Vec<(&Path, Metadata, u32)> =
            steps.filter_map(|(path, bit)| Some((path, fs::metadata(path).ok()?, bit))).collect();
        let shown = file.display();
        if steps.iter().all(|(_, step, bit)| step.mode() & bit != 0) {
            let message = format!("every user of this machine can read {shown}");
            report.warn("secrets", message, format_args!("Run: chmod o-rwx {shown}"));
        }
        // Root reads everything, so its own success proves nothing about the relay.
        let Some(relay) = relay.filter(|uid| *uid != 0) else { continue };
        let shut = steps
            .iter()
            .find(|(_, step, bit)| step.uid() != relay && step.mode() & (bit * 0o11) == 0);
        if let Some((path, ..)) = shut {
            let message = format!("the spool's owner, uid {relay}, cannot read {shown}");
            let advice = format!("Give the relay's group access to {}.", path.display());
            report.warn("secrets", message, advice);
        }
    }
}
