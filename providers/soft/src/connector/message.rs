//! The handshake's messages, the same on a local socket and on TCP. docs/soft.md describes them.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};

use dapl_core::Address;
use dapl_core::os::{PrivateFd, check};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 8] = *b"DAPLSOFT";
/// Covers the handshake, the frames and the layout of shared memory.
pub const VERSION: u16 = 1;
pub const MAX_PRIVATE_DATA: usize = 256;
/// A request brings the segment and a bell, and a reply a bell.
const MAX_DESCRIPTORS: usize = 2;

pub const REQUEST: u16 = 1;
pub const REPLY: u16 = 2;
pub const CONFIRM: u16 = 3;
pub const REJECT: u16 = 4;
/// A rejection by the provider, not by its consumer.
pub const REFUSE: u16 = 5;
/// A request for a route between two datagram queues.
pub const ROUTE_REQUEST: u16 = 6;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Head {
    magic: [u8; 8],
    version: U16,
    pub kind: U16,
    length: U16,
    /// The sender's place on its bell.
    pub channel: U16,
    pub qualifier: U64,
    /// The sender's IA address. Only a local socket needs it.
    address: [u8; 28],
    /// Of the sender's datagram queue, or 0.
    pub queue_number: U32,
}

const HEAD: usize = size_of::<Head>();

impl Head {
    pub fn new(kind: u16) -> Self {
        Self { magic: MAGIC, version: VERSION.into(), kind: kind.into(), ..Self::default() }
    }

    pub fn from(self, channel: u16, address: Address) -> Self {
        Self { channel: channel.into(), address: address.0, ..self }
    }

    pub fn of_queue(self, queue_number: u32) -> Self {
        Self { queue_number: queue_number.into(), ..self }
    }

    pub fn to(self, qualifier: u64) -> Self {
        Self { qualifier: qualifier.into(), ..self }
    }

    pub fn address(&self) -> Address {
        Address(self.address)
    }
}

pub struct Message {
    pub head: Head,
    pub private_data: Vec<u8>,
    pub descriptors: Vec<PrivateFd>,
}

#[derive(Debug)]
pub enum Trouble {
    Closed,
    /// Not our protocol.
    Stranger,
    Version(u16),
    Os(io::Error),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::Closed,
            _ => Self::Os(error),
        }
    }
}

/// Room for one control message with our descriptors.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptors: [RawFd; MAX_DESCRIPTORS],
}

fn transfer(piece: &mut libc::iovec, rights: *mut Rights, rights_length: usize) -> libc::msghdr {
    // SAFETY: a message is integers and pointers, for which zero is valid.
    let empty: libc::msghdr = unsafe { std::mem::zeroed() };
    libc::msghdr {
        msg_iov: piece,
        msg_iovlen: 1,
        msg_control: rights.cast(),
        msg_controllen: rights_length as _,
        ..empty
    }
}

/// A socket in its handshake always has room for a whole message.
pub fn send(socket: &impl AsRawFd, head: Head, private_data: &[u8], descriptors: &[RawFd]) -> io::Result<()> {
    let mut bytes = [Head { length: (private_data.len() as u16).into(), ..head }.as_bytes(), private_data].concat();
    let cmsg_len = size_of::<libc::cmsghdr>() + size_of_val(descriptors);
    let header = libc::cmsghdr { cmsg_len, cmsg_level: libc::SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
    let mut rights = Rights { header, descriptors: [0; _] };
    rights.descriptors[..descriptors.len()].copy_from_slice(descriptors);
    let mut piece = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let message = transfer(&mut piece, &mut rights, if descriptors.is_empty() { 0 } else { size_of::<Rights>() });
    // SAFETY: all that the message points at outlives the call.
    let sent = check(unsafe { libc::syscall(libc::SYS_sendmsg, socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL) })?;
    if sent as usize == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// A message that may come in pieces. It never reads past its end, where frames may follow.
#[derive(Default)]
pub struct Reader {
    bytes: Vec<u8>,
    descriptors: Vec<PrivateFd>,
}

impl Reader {
    /// How long the message is, as far as is known.
    fn length(&self) -> Result<usize, Trouble> {
        if !self.bytes.iter().zip(MAGIC).all(|(got, wanted)| *got == wanted) {
            return Err(Trouble::Stranger);
        }
        match Head::read_from_prefix(&self.bytes) {
            Err(_) => Ok(HEAD),
            Ok((head, _)) if head.version != VERSION => Err(Trouble::Version(head.version.get())),
            Ok((head, _)) if usize::from(head.length.get()) > MAX_PRIVATE_DATA => Err(Trouble::Stranger),
            Ok((head, _)) => Ok(HEAD + usize::from(head.length.get())),
        }
    }

    pub fn read(&mut self, socket: &impl AsRawFd) -> Result<Option<Message>, Trouble> {
        while let missing @ 1.. = self.length()? - self.bytes.len() {
            match self.receive(socket, missing) {
                Ok(0) => return Err(Trouble::Closed),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
        let Self { bytes, descriptors } = std::mem::take(self);
        let (head, private_data) = Head::read_from_prefix(&bytes).map_err(|_| Trouble::Stranger)?;
        Ok(Some(Message { head, private_data: private_data.to_vec(), descriptors }))
    }

    fn receive(&mut self, socket: &impl AsRawFd, most: usize) -> io::Result<usize> {
        let mut buffer = [0u8; HEAD + MAX_PRIVATE_DATA];
        let mut piece = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: most.min(buffer.len()) };
        let mut rights = MaybeUninit::<Rights>::zeroed();
        // Descriptors come only with a message's first byte; the kernel closes any others.
        let room = if self.bytes.is_empty() { size_of::<Rights>() } else { 0 };
        let mut message = transfer(&mut piece, rights.as_mut_ptr(), room);
        // SAFETY: all that the message points at is ours, and outlives the call.
        let length =
            check(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC) })? as usize;
        // SAFETY: it is plain integers, zeroed and then perhaps filled by the kernel.
        let Rights { header, descriptors } = unsafe { rights.assume_init() };
        if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
            let count = header.cmsg_len.saturating_sub(size_of::<libc::cmsghdr>()) / size_of::<RawFd>();
            for fd in descriptors.into_iter().take(count) {
                // SAFETY: the kernel has just made this descriptor for us.
                self.descriptors.push(unsafe { PrivateFd::from_result(fd) }?);
            }
        }
        if room > 0 && message.msg_flags & libc::MSG_CTRUNC != 0 {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        self.bytes.extend(&buffer[..length]);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use proptest::prelude::*;

    use super::*;

    fn pair() -> (UnixStream, UnixStream) {
        let (writer, reader) = UnixStream::pair().unwrap();
        reader.set_nonblocking(true).unwrap();
        (writer, reader)
    }

    #[test]
    fn a_request_has_the_documented_bytes_and_may_come_one_at_a_time() {
        let (writer, mut reader) = pair();
        send(&writer, Head::new(REQUEST).to(0x0102).from(3, Address::default()), b"hi", &[]).unwrap();
        let mut bytes = [0; 58];
        reader.read_exact(&mut bytes).unwrap();
        assert_eq!(&bytes[..24], b"DAPLSOFT\x01\x00\x01\x00\x02\x00\x03\x00\x02\x01\0\0\0\0\0\0");

        let mut message = Reader::default();
        for byte in &bytes[..57] {
            (&writer).write_all(&[*byte]).unwrap();
            assert!(message.read(&reader).unwrap().is_none());
        }
        (&writer).write_all(b"iframes").unwrap();
        assert_eq!(message.read(&reader).unwrap().unwrap().private_data, b"hi");
        assert_eq!(reader.read(&mut bytes).unwrap(), 6);
    }

    proptest! {
        #![proptest_config(crate::protocol::tests::seeded(500))]

        #[test]
        fn any_bytes_give_a_bounded_message_or_trouble(good in 0..=12usize, rest in prop::collection::vec(0..3u8, 0..400)) {
            let (mut writer, reader) = pair();
            writer.write_all(&[&Head::new(REQUEST).as_bytes()[..good], &rest].concat()).unwrap();
            drop(writer);
            match Reader::default().read(&reader) {
                Ok(message) => prop_assert!(good >= 8 && message.unwrap().private_data.len() <= MAX_PRIVATE_DATA),
                Err(trouble) => prop_assert!(!matches!(trouble, Trouble::Os(_))),
            }
        }
    }
}
