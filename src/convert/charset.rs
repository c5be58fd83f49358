//! Turns bytes into text by their label: the charset that the message names for them.

use std::borrow::Cow;

use encoding_rs::Encoding;
use oem_cp::code_table::DECODING_TABLE_CP_MAP;
use oem_cp::code_table_type::TableType;

use super::header::is_listed;

/// cron and JavaMail put an ASCII label on whatever they are given, so it counts as no label.
const ASCII_LABELS: &str = "us-ascii ascii ansi_x3.4-1968";
/// What may stand before the number of a code page, as in `cp852`.
const CODE_PAGE_PREFIXES: &str = "cp ms ibm dos win windows";
/// On each line a label that the libraries know, and then others for it, without their punctuation.
const ALIASES: &str = "\
    iso-8859-1 88591
    iso-8859-7 elot928 suneugreek
    iso-8859-13 latin7
    iso-8859-14 latin8 l8 isoceltic isoir199
    iso-8859-15 latin9 latin0
    iso-8859-16 latin10 l10 iso885916 isoir226 iso8859162001
    euc-jp eucjp xeucjp ujis eucjpms eucjpwin extendedunixcodepackedformatforjapanese
    iso-2022-jp iso2022jp1 iso2022jp2 iso2022jpms jis cp50220
    shift_jis shiftjis sjiswin mskanji
    euc-kr euckr uhc ksc56011987 ksc56011989
    gbk euccn eucgb2312cn gb231280
    big5 big5tw
    koi8-r koi8r
    koi8-u koi8u
    cp850 pc850multilingual
    utf-7 utf7
    utf-16le utf16 utf16le
    utf-16be utf16be";

#[derive(Clone, Copy, Debug)]
pub enum Charset {
    Mail(charset::Charset),
    /// The code pages of DOS, in which the output of Windows commands is.
    Dos(&'static TableType),
}

impl Charset {
    pub fn of(encoding: &'static Encoding) -> Self {
        Self::Mail(encoding.into())
    }

    /// `None` for a charset that cannot be decoded.
    pub fn named(label: &str) -> Option<Self> {
        let known = |label: &str| {
            let mail = charset::Charset::for_label_no_replacement(label.as_bytes());
            mail.map(Self::Mail).or_else(|| Self::code_page(label))
        };
        known(label).or_else(|| known(&label.replace('_', "-"))).or_else(|| {
            // IANA has a name that starts with `cs` for each.
            let bare = label.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_lowercase();
            let bare = bare.strip_prefix("cs").unwrap_or(&bare);
            let alias = ALIASES.lines().find(|line| is_listed(bare, line));
            known(alias.and_then(|line| line.split_whitespace().next()).unwrap_or(bare))
        })
    }

    /// For a label in a message.
    pub fn labelled(label: &str) -> Option<Self> {
        Self::named(label).filter(|_| !is_listed(label, ASCII_LABELS))
    }

    fn code_page(label: &str) -> Option<Self> {
        let (prefix, number) = label.split_at(label.find(|c: char| c.is_ascii_digit())?);
        let number = number
            .parse()
            .ok()
            .filter(|_| prefix.is_empty() || is_listed(prefix, CODE_PAGE_PREFIXES))?;
        let dos = || DECODING_TABLE_CP_MAP.get(&number).map(Self::Dos);
        codepage::to_encoding_no_replacement(number).map(Self::of).or_else(dos)
    }

    /// Whether a header or an HTML `<meta>` can be written in it: not in UTF-16 or UTF-7.
    pub fn can_hold_ascii(&self) -> bool {
        !matches!(self, Self::Mail(it) if it.name().starts_with("UTF-") && it.name() != "UTF-8")
    }

    /// A byte order mark counts only where the label leaves the order open.
    pub fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Mail(charset) if self.can_hold_ascii() => {
                charset.decode_without_bom_handling(bytes).0
            }
            Self::Mail(charset) => charset.decode(bytes).0,
            Self::Dos(table) => table.decode_string_lossy(bytes).into(),
        }
    }
}
