//! The encodings that are read, and the error for bytes that are in none of them.

use sbxc_grammar::decode;

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn utf8_and_utf16_give_the_same_text_with_or_without_a_byte_order_mark() {
    for text in ["read \"é😀\"\r\n#\r", "\u{feff}read \"é😀\"\r\n#\r"] {
        for bytes in [text.into(), utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)] {
            assert_eq!(decode(&bytes), ("read \"é😀\"\n#\n".into(), None), "{bytes:x?}");
        }
    }
}

#[test]
fn an_error_names_the_cause_and_points_at_the_first_bad_byte() {
    // The bytes, the text before the error, and a part of the message.
    let cases: [(&[u8], &str, &str); 9] = [
        (b"a\r\ncaf\xe9 \xff", "a\ncaf", "byte 0xe9 is not UTF-8; this looks like Latin-1"),
        (b"\xef\xbb\xbf\xef\xbf\xbd\x80", "\u{fffd}", "byte 0x80"),
        (b"cut \xf0\x9f\x98", "cut ", "byte 0xf0"),
        (b"\x7fELF\0\xff", "\x7fELF\0", "a binary file"),
        (b"\xff\xfea\0\x00\xd8b\0", "a", "damaged UTF-16"),
        (b"\xfe\xff\xff\xfd\xdc\x00", "\u{fffd}", "damaged UTF-16"),
        (b"a\0b", "a", "damaged UTF-16"),
        (b"\xff\xfe\0\0a\0\0\0", "", "UTF-32"),
        (b"\0\0\xfe\xff\0\0\0a", "", "UTF-32"),
    ];
    for (bytes, before, cause) in cases {
        let (text, error) = decode(bytes);
        let error = error.unwrap();
        assert_eq!(&text[..error.span.start], before, "{bytes:x?}");
        assert!(error.message.contains(cause), "{bytes:x?}: {}", error.message);
    }
}
