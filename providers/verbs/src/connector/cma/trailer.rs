//! On iWARP our requests and replies end with the place of the queue pair's credit byte, after the consumer's private
//! data, where another peer sees only padding.

use dapl_core::transport::Remote;
use zerocopy::network_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MARK: [u8; 8] = *b"\xd7udapl\x001";

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Trailer {
    address: U64,
    key: U32,
    mark: [u8; 8],
}

pub fn append(private_data: &[u8], place: Remote) -> Vec<u8> {
    let trailer = Trailer { address: place.address.into(), key: place.key.into(), mark: MARK };
    [private_data, trailer.as_bytes()].concat()
}

pub fn take(private_data: &mut Vec<u8>) -> Option<Remote> {
    let (rest, trailer) = Trailer::read_from_suffix(private_data).ok()?;
    if trailer.mark != MARK {
        return None;
    }
    private_data.truncate(rest.len());
    Some(Remote { address: trailer.address.get(), key: trailer.key.get() })
}

#[test]
fn only_marked_data_loses_its_end() {
    let mut data = append(b"yes", Remote { address: 0x102, key: 3 });
    assert_eq!(data, b"yes\0\0\0\0\0\0\x01\x02\0\0\0\x03\xd7udapl\x001");
    assert_eq!(take(&mut data).map(|place| (place.address, place.key)), Some((0x102, 3)));
    assert!(take(&mut data).is_none() && data == b"yes");
    let mut short = [&b"eleven long"[..], &MARK].concat();
    assert!(take(&mut short).is_none() && short.len() == 19);
}
