//! Reads the header of the PROXY protocol, version 1 or 2, and not a byte beyond it.

use std::io::{Error, ErrorKind, Result};
use std::net::IpAddr;

use ppp::{v1, v2};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

const V1_MAX: u64 = 107;
/// The part of a version 2 header that ends with the length of the rest.
const V2_FIXED: usize = 16;
/// The protocol allows 64 KiB; proxies send a few hundred bytes.
const V2_MAX: usize = 4096;

/// The client's address, or `None` where the proxy names none (LOCAL, UNKNOWN, a Unix socket).
pub async fn read_header(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<IpAddr>> {
    let source = match stream.fill_buf().await?.first() {
        None => return Err(ErrorKind::UnexpectedEof.into()),
        Some(b'P') => {
            let mut header = Vec::new();
            stream.take(V1_MAX).read_until(b'\n', &mut header).await?;
            match v1::Header::try_from(&header[..]).map_err(invalid)?.addresses {
                v1::Addresses::Tcp4(both) => Some(IpAddr::from(both.source_address)),
                v1::Addresses::Tcp6(both) => Some(both.source_address.into()),
                v1::Addresses::Unknown => None,
            }
        }
        Some(b'\r') => {
            let mut header = vec![0; V2_FIXED];
            stream.read_exact(&mut header).await?;
            let length = usize::from(u16::from_be_bytes([header[14], header[15]]));
            if !header.starts_with(v2::PROTOCOL_PREFIX) || length > V2_MAX {
                return Err(invalid("it is malformed or too long"));
            }
            header.resize(V2_FIXED + length, 0);
            stream.read_exact(&mut header[V2_FIXED..]).await?;
            let header = v2::Header::try_from(&header[..]).map_err(invalid)?;
            match header.addresses {
                _ if header.command == v2::Command::Local => None,
                v2::Addresses::IPv4(both) => Some(both.source_address.into()),
                v2::Addresses::IPv6(both) => Some(both.source_address.into()),
                v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
            }
        }
        Some(_) => return Err(invalid("something else came first")),
    };
    Ok(source.map(|address| address.to_canonical()))
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidData, cause.to_string())
}
