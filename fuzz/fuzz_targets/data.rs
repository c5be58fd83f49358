//! The DATA decoder: it ends at the first CRLF.CRLF, takes out nothing but dots, and does the same
//! however the input is cut.
#![no_main]

use bird_relay::smtp::Decoder;

/// The message, and how many bytes were taken if it ended.
fn decode(input: &[u8], piece_size: usize, lenient: bool) -> (Vec<u8>, Option<usize>) {
    let (mut decoder, mut message, mut taken) = (Decoder::new(lenient), Vec::new(), 0);
    for mut piece in input.chunks(piece_size) {
        taken += piece.len();
        if decoder.decode(&mut piece, &mut message) {
            return (message, Some(taken - piece.len()));
        }
    }
    (message, None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for lenient in [false, true] {
        assert_eq!(decode(input, usize::MAX, lenient), decode(input, 1 + input.len() % 7, lenient));
    }
    let (message, end) = decode(input, usize::MAX, false);
    let framed = [b"\r\n", input].concat();
    assert_eq!(end, framed.windows(5).position(|five| five == b"\r\n.\r\n").map(|at| at + 3));
    if let Some(end) = end {
        let not_dot = |byte: &&u8| **byte != b'.';
        assert!(message.iter().filter(not_dot).eq(input[..end - 3].iter().filter(not_dot)));
    }
});
