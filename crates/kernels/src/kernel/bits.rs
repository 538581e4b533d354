//! Packs and unpacks values of 1, 2, 4 or 6 bits: one per byte in memory, and packed from the least significant bit up.
//!
//! Each loop works on one integer per packed byte, a form that the compiler vectorises.

use super::Isa;

/// Packs the low `bits` of each value. One bit stores whether the value is nonzero. The last byte is padded with zeros.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn pack(isa: Isa, bits: u32, values: &[u8], packed: &mut [u8]) {
    assert_eq!(packed.len(), (values.len() * bits as usize).div_ceil(8));
    #[cfg(target_arch = "x86_64")]
    if isa.has_avx2() {
        #[target_feature(enable = "avx2")]
        fn wide(bits: u32, values: &[u8], packed: &mut [u8]) {
            pack_any(bits, values, packed);
        }
        // SAFETY: the instruction set has AVX2.
        return unsafe { wide(bits, values, packed) };
    }
    pack_any(bits, values, packed);
}

/// Unpacks into the low bits of each byte, extending the sign if `signed`.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn unpack(isa: Isa, bits: u32, signed: bool, packed: &[u8], values: &mut [u8]) {
    assert_eq!(packed.len(), (values.len() * bits as usize).div_ceil(8));
    #[cfg(target_arch = "x86_64")]
    if isa.has_avx2() {
        #[target_feature(enable = "avx2")]
        fn wide(bits: u32, signed: bool, packed: &[u8], values: &mut [u8]) {
            unpack_any(bits, signed, packed, values);
        }
        // SAFETY: the instruction set has AVX2.
        return unsafe { wide(bits, signed, packed, values) };
    }
    unpack_any(bits, signed, packed, values);
}

#[inline(always)]
fn pack_any(bits: u32, values: &[u8], packed: &mut [u8]) {
    match bits {
        1 => groups(values, packed, |group| {
            const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
            let x = u64::from_le_bytes(group);
            let x = ((((x & LOW) + LOW) | x) & !LOW) >> 7;
            let x = x | x >> 7;
            let x = x | x >> 14;
            [(x | x >> 28) as u8]
        }),
        2 => groups(values, packed, |group| {
            let x = u32::from_le_bytes(group) & 0x0303_0303;
            let x = x | x >> 6;
            [(x | x >> 12) as u8]
        }),
        4 => groups(values, packed, |group| {
            let x = u16::from_le_bytes(group) & 0x0f0f;
            [(x | x >> 4) as u8]
        }),
        6 => groups(values, packed, |group| {
            let x = u32::from_le_bytes(group);
            let x = x & 0x003f_003f | x >> 2 & 0x0fc0_0fc0;
            let [a, b, c, _] = (x & 0xfff | x >> 4 & 0x00ff_f000).to_le_bytes();
            [a, b, c]
        }),
        _ => unreachable!("no type has {bits} bits"),
    }
}

#[inline(always)]
fn unpack_any(bits: u32, signed: bool, packed: &[u8], values: &mut [u8]) {
    // Multiplying a lane's sign bit by `extend` sets every bit above it in that byte.
    let extend = if signed { (0x100 >> (bits - 1)) - 2 } else { 0u16 };
    match bits {
        1 => groups(packed, values, |[byte]| {
            let x = u64::from(byte);
            let x = x | x << 28;
            let x = x | x << 14;
            ((x | x << 7) & 0x0101_0101_0101_0101).to_le_bytes()
        }),
        2 => groups(packed, values, |[byte]| {
            let x = u32::from(byte);
            let x = x | x << 12;
            let x = (x | x << 6) & 0x0303_0303;
            (x | ((x & 0x0202_0202) * u32::from(extend))).to_le_bytes()
        }),
        4 => groups(packed, values, |[byte]| {
            let x = u16::from(byte);
            let x = (x | x << 4) & 0x0f0f;
            (x | ((x & 0x0808) * extend)).to_le_bytes()
        }),
        6 => groups(packed, values, |[a, b, c]| {
            let x = u32::from_le_bytes([a, b, c, 0]);
            let x = x & 0xfff | x << 4 & 0x0fff_0000;
            (x & 0x003f_003f | x << 2 & 0x3f00_3f00).to_le_bytes()
        }),
        _ => unreachable!("no type has {bits} bits"),
    }
}

/// Maps groups of `I` bytes to groups of `O`. The last is padded with zeros, and its result cut to fit.
#[inline(always)]
fn groups<const I: usize, const O: usize>(src: &[u8], dst: &mut [u8], map: impl Fn([u8; I]) -> [u8; O]) {
    let whole = (src.len() / I).min(dst.len() / O);
    let ((src, src_rest), (dst, dst_rest)) = (src.split_at(whole * I), dst.split_at_mut(whole * O));
    for (out, group) in dst.as_chunks_mut().0.iter_mut().zip(src.as_chunks().0) {
        *out = map(*group);
    }
    let mut last = [0; I];
    last[..src_rest.len()].copy_from_slice(src_rest);
    dst_rest.copy_from_slice(&map(last)[..dst_rest.len()]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_packs_bit_by_bit_and_comes_back() {
        for isa in Isa::available() {
            for (bits, signed) in [(1, false), (2, false), (2, true), (4, false), (4, true), (6, false)] {
                for len in (0..140usize).chain([1001]) {
                    let top =
                        (1..=len as u64).map(|index| (index.pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8);
                    let narrow = |top: u8| if signed { (top as i8 >> (8 - bits)) as u8 } else { top >> (8 - bits) };
                    let values: Vec<u8> = top.map(narrow).collect();
                    let mut expected = vec![0; (len * bits).div_ceil(8)];
                    (0..len * bits)
                        .for_each(|bit| expected[bit / 8] |= (values[bit / bits] >> (bit % bits) & 1) << (bit % 8));
                    let (mut packed, mut back) = (vec![0xff; expected.len()], vec![0xff; len]);
                    pack(isa, bits as u32, &values, &mut packed);
                    unpack(isa, bits as u32, signed, &packed, &mut back);
                    assert_eq!((packed, back), (expected, values), "{isa:?}, {len} values of {bits} bits");
                }
            }
        }
    }

    #[test]
    fn any_nonzero_byte_is_a_set_bit() {
        let mut packed = [0];
        pack(Isa::available()[0], 1, &[2, 0, 0x80, 0xff], &mut packed);
        assert_eq!(packed, [0b1101]);
    }
}
