//! PMI-1, the line protocol of MPICH's `mpiexec`, Intel's, Flux and `srun --mpi=pmi2`.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use candor_base::above_stdio;
use candor_base::error::{Context, bail};
use candor_base::failure;
use candor_base::sys::{self, socket};

use super::foreign::{Identity, Server, await_input, number_in};
use crate::Result;

const MAX_LINE: u64 = 64 << 10;

/// Hydra reads a whole command into 1,024 bytes, whatever it gives as the longest value.
const MAX_PIECE: usize = 768;

/// Ends a piece that is not its value's last.
const MORE: char = '+';

/// How long the launcher has to act on an abort before we exit and it draws its own conclusions.
const ABORT_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Pmi {
    /// Perhaps a TCP socket, but only calls that suit both kinds are made.
    socket: BufReader<UnixStream>,
    rank: u32,
    store: String,
    piece_length: usize,
}

/// A line of `key=value` words.
struct Reply(String);

impl Reply {
    fn field(&self, key: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    fn number(&self, key: &str) -> Option<u32> {
        self.field(key)?.parse().ok()
    }
}

fn open_socket() -> Result<OwnedFd> {
    if let Some(fd) = number_in("PMI_FD") {
        sys::close_on_exec(fd as i32);
        return sys::duplicate(fd as i32).map_err(|_| {
            failure!(Launch, "its descriptor (PMI_FD={fd}) was closed, perhaps by a wrapper")
        });
    }
    let address =
        std::env::var("PMI_PORT").map_err(|_| failure!(Launch, "PMI_FD is not a number"))?;
    let socket = above_stdio(|| TcpStream::connect(&address))
        .context(format_args!("cannot connect to {address} (PMI_PORT)"))?;
    let _ = socket.set_nodelay(true);
    Ok(socket.into())
}

impl Pmi {
    pub fn connect() -> Result<(Identity, Self)> {
        let id = number_in("PMI_ID").filter(|_| number_in("PMI_FD").is_none());
        Self::greet(open_socket()?.into(), id, number_in("PMI_RANK"), number_in("PMI_SIZE"))
    }

    /// A process that has an `id` learns its rank and size from the launcher.
    pub fn greet(
        socket: UnixStream,
        id: Option<u32>,
        mut rank: Option<u32>,
        mut size: Option<u32>,
    ) -> Result<(Identity, Self)> {
        let socket = BufReader::new(socket);
        let mut pmi = Self { socket, rank: 0, store: String::new(), piece_length: MAX_PIECE };
        if let Some(id) = id {
            pmi.call(&format!("initack pmiid={id}"), "initack")?;
            size = pmi.receive("set")?.number("size");
            rank = pmi.receive("set")?.number("rank");
            pmi.receive("set")?;
        }
        let (Some(rank), Some(size)) = (rank, size) else {
            bail!(Launch, "PMI_RANK or PMI_SIZE is missing")
        };
        pmi.rank = rank;
        pmi.call("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        if let Some(longest) = pmi.call("get_maxes", "maxes")?.number("vallen_max") {
            pmi.piece_length = (longest as usize).saturating_sub(2).clamp(2, MAX_PIECE) & !1;
        }
        pmi.store =
            pmi.call("get_my_kvsname", "my_kvsname")?.field("kvsname").unwrap_or_default().into();
        let app_number = pmi.call("get_appnum", "appnum")?.number("appnum");
        let universe_size = pmi.call("get_universe_size", "universe_size")?.number("size");
        Ok((Identity { rank, size, app_number, universe_size }, pmi))
    }

    fn send(&mut self, command: &str) -> Result<()> {
        let line = format!("cmd={command}\n");
        socket::send(self.socket.get_ref().as_fd(), line.as_bytes(), &[])
            .context("lost the launcher")
    }

    fn receive(&mut self, expected: &str) -> Result<Reply> {
        let mut line = String::new();
        if (&mut self.socket).take(MAX_LINE).read_line(&mut line).context("lost the launcher")? == 0
        {
            bail!(Disconnected, "the launcher closed the connection");
        }
        let reply = Reply(line);
        if reply.field("cmd") != Some(expected) || reply.field("rc").is_some_and(|code| code != "0")
        {
            bail!(Refused, "the launcher answered \"{:.200}\"", reply.0.trim());
        }
        Ok(reply)
    }

    fn call(&mut self, command: &str, expected: &str) -> Result<Reply> {
        self.send(command)?;
        self.receive(expected)
    }

    fn address(&self, rank: u32, key: &str, piece: usize) -> String {
        format!("kvsname={} key=candor-{key}-{rank}-{piece}", self.store)
    }
}

impl Server for Pmi {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let mut pieces = value.chunks(self.piece_length / 2).enumerate().peekable();
        while let Some((index, piece)) = pieces.next() {
            let mut text: String = piece.iter().map(|byte| format!("{byte:02x}")).collect();
            text.extend(pieces.peek().and(Some(MORE)));
            self.call(
                &format!("put {} value={text}", self.address(self.rank, key, index)),
                "put_result",
            )?;
        }
        Ok(())
    }

    fn fence(&mut self, gives_up: &dyn Fn() -> bool) -> Result<()> {
        self.send("barrier_in")?;
        let socket = &self.socket;
        if socket.buffer().is_empty() && !await_input(socket.get_ref().as_fd(), gives_up) {
            bail!(Disconnected, "not all have started MPI");
        }
        self.receive("barrier_out").map(drop)
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let mut text = String::new();
        for index in 0.. {
            let reply =
                self.call(&format!("get {}", self.address(rank, key, index)), "get_result")?;
            let piece = reply.field("value").unwrap_or_default();
            text += piece.trim_end_matches(MORE);
            if !piece.ends_with(MORE) {
                break;
            }
        }
        let bytes =
            (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
        bytes
            .collect::<Option<_>>()
            .ok_or_else(|| failure!(Incompatible, "what rank {rank} stored came back garbled"))
    }

    fn leave(&mut self) {
        let _ = self.call("finalize", "finalize_ack");
    }

    fn abort(&mut self, status: u8, _message: &str) {
        // Launchers kill at once, so our last words need a moment to be passed on.
        std::thread::sleep(Duration::from_millis(100));
        let _ = self.socket.get_ref().set_read_timeout(Some(ABORT_PATIENCE));
        let _ = self.call(&format!("abort exitcode={status}"), "");
    }
}
