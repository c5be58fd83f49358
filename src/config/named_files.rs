//! Reads the secrets and aliases that the configuration keeps in files of their own. Only what takes
//! or judges mail needs them, so `sendmail` and `status` work for users who may not read them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::file::read;
use super::mistake::Mistake;
use super::root::Config;
use super::secret::Secret;
use super::{aliases, secret_mistakes};
use crate::mail::address;

impl Config {
    /// Every path but the spool's, whose default does not start at the file's folder.
    pub(super) fn named_paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let mut files = vec![
            &mut self.api.key_file,
            &mut self.http.token_file,
            &mut self.mail.aliases_file,
            &mut self.mail.mailname_file,
        ];
        files.extend(self.cluster.iter_mut().map(|it| &mut it.redis_url_file));
        files.extend(self.user.iter_mut().map(|it| &mut it.password_hash_file));
        for it in &mut self.listener {
            files.extend([&mut it.certificate, &mut it.private_key]);
        }
        for it in &mut self.upstream {
            files.extend([&mut it.key_file, &mut it.ca_file, &mut it.password_file]);
        }
        files.into_iter().flatten().chain(self.pickup.iter_mut().map(|it| &mut it.path))
    }

    pub fn with_files(mut self) -> anyhow::Result<Self> {
        if let Some(path) = &self.http.token_file {
            self.http.token = Some(self.secret("http.token_file", path)?);
        }
        if let Some(path) = self.cluster.as_ref().and_then(|it| it.redis_url_file.as_ref()) {
            let url = self.secret("cluster.redis_url_file", path)?;
            self.cluster.iter_mut().for_each(|cluster| cluster.redis_url = url.clone());
        }
        for index in 0..self.user.len() {
            if let Some(path) = &self.user[index].password_hash_file {
                let key = format!("user[{index}].password_hash_file");
                self.user[index].password_hash = self.secret(&key, path)?;
            }
        }
        let describe =
            |Mistake { key, cause }| format!("{}: {cause}", self.place(&(key + "_file")));
        let mistakes = Vec::from_iter(secret_mistakes::in_values(&self).into_iter().map(describe));
        ensure!(mistakes.is_empty(), "{}", mistakes.join("\n"));
        self.with_aliases()
    }

    /// The part of [`Self::with_files`] that bears on addresses.
    pub fn with_aliases(mut self) -> anyhow::Result<Self> {
        if let Some(path) = &self.mail.mailname_file {
            let name = mailname(path).with_context(|| self.place("mail.mailname_file"))?;
            self.mail.default_domain = self.mail.default_domain.take().or(name.clone());
            self.mail.mailname = name;
        }
        if let Some(path) = &self.mail.aliases_file {
            let file = aliases::read(path).with_context(|| self.place("mail.aliases_file"))?;
            self.left_out = file.add_to(&mut self.mail.aliases);
        }
        Ok(self)
    }

    fn secret(&self, key: &str, path: &Path) -> anyhow::Result<Secret> {
        let (text, _) = read(path).with_context(|| self.place(key))?;
        ensure!(!text.trim().is_empty(), "{}: {} is empty", self.place(key), path.display());
        Ok(Secret(text.trim().into()))
    }
}

/// `None` if there is no such file, or it has only a host's name, such as `localhost`.
fn mailname(path: &Path) -> anyhow::Result<Option<String>> {
    if std::fs::metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    let (text, _) = read(path)?;
    let domain = text.split_whitespace().next().and_then(address::public_domain);
    Ok(domain.map(Into::into).filter(|domain| !address::is_private(&format!("root@{domain}"))))
}
