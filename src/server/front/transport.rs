//! A client's socket, plain or under TLS. Holds no buffer while it waits.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_rustls::TlsAcceptor;

const READ_SIZE: usize = 64 * 1024;
/// How long a client gets to read our last reply.
const LINGER: Duration = Duration::from_millis(500);

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Transport(Box<dyn Socket>);

impl Transport {
    pub fn new(socket: impl Socket + 'static) -> Self {
        Self(Box::new(socket))
    }

    /// The bytes that came; none once the client has hung up. Loses nothing if it is cancelled.
    pub async fn read(&mut self) -> io::Result<Vec<u8>> {
        poll_fn(|context| {
            let mut space = [MaybeUninit::uninit(); READ_SIZE];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.0).poll_read(context, &mut buffer))?;
            Poll::Ready(Ok(buffer.filled().to_vec()))
        })
        .await
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        self.0.flush().await
    }

    /// Runs the handshake. Until it succeeds, the link is closed.
    pub async fn start_tls(&mut self, acceptor: &TlsAcceptor) -> io::Result<()> {
        let plain = std::mem::replace(&mut self.0, Box::new(tokio::io::empty()));
        // Boxed, or every idle session would carry the room for a handshake.
        self.0 = Box::new(Box::pin(acceptor.accept(plain)).await?);
        Ok(())
    }

    /// Writes `last` and hangs up. With `linger`, reads on for a moment, since closing a socket
    /// with unread input resets it, which can destroy the reply on its way.
    pub async fn close(&mut self, last: &[u8], linger: bool) {
        let close = async {
            self.0.write_all(last).await?;
            self.0.shutdown().await?;
            while linger && !self.read().await?.is_empty() {}
            io::Result::Ok(())
        };
        let _ = tokio::time::timeout(LINGER, close).await;
    }
}
