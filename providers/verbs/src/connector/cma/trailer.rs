//! On iWARP our requests and replies end with the place of the queue pair's credit byte, after the consumer's private
//! data, where another peer sees only padding.

use dapl_core::transport::Remote;

const MARK: [u8; 8] = *b"\xd7udapl\x001";

pub fn append(private_data: &[u8], place: Remote) -> Vec<u8> {
    [private_data, &place.address.to_be_bytes(), &place.key.to_be_bytes(), &MARK].concat()
}

pub fn take(private_data: &mut Vec<u8>) -> Option<Remote> {
    let (rest, key) = private_data.strip_suffix(&MARK)?.split_last_chunk()?;
    let (rest, address) = rest.split_last_chunk()?;
    let place = Remote { address: u64::from_be_bytes(*address), key: u32::from_be_bytes(*key) };
    private_data.truncate(rest.len());
    Some(place)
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
