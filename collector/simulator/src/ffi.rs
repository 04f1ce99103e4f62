//! The C boundary: types for pointer parameters, and the macro that exports functions.
//!
//! Only a C caller can make an [`Array`] or a [`Text`], and it promises what the function's
//! documentation asks of it. That is what makes their methods safe.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::error::{Error, Result};

/// Exports each function under each of its names, as `entry(name, |state| body)`. Each call is
/// counted, and can be made to fail.
///
/// A function may leave out trailing parameters that it ignores: in the C calling conventions of
/// Linux the caller removes the arguments.
macro_rules! exports {
    ($entry:path, |$state:pat_param| $(fn $($name:ident)|+ ($($parameter:tt)*) $body:block)*) => {
        $(exports!(@each $entry, $state, [$($name)+] ($($parameter)*) $body);)*
    };
    (@each $entry:path, $state:pat_param, [$($name:ident)+] $parameters:tt $body:block) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters -> std::ffi::c_int {
            static FUNCTION: $crate::faults::Function =
                $crate::faults::Function::new(stringify!($name));
            $crate::api::injected_failure(&FUNCTION)
                .unwrap_or_else(|| $entry(stringify!($name), |$state| $body))
        }
    )+};
}
pub(crate) use exports;

/// Where the caller wants a result.
#[repr(transparent)]
pub struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    pub fn set(self, value: T) -> Result {
        self.0.ok_or(Error::InvalidValue)?.write(value);
        Ok(())
    }

    pub fn set_if_wanted(self, value: T) {
        let _ = self.set(value);
    }
}

/// A structure that the caller passes by pointer.
pub fn given<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or(Error::InvalidValue)
}

/// A pointer whose length, and for `Array<()>` whose type, other parameters give.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Array<T>(*mut T);

impl<T: Copy> Array<T> {
    pub fn of<U>(self) -> Array<U> {
        Array(self.0.cast())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn read(self, count: usize) -> Result<Vec<T>> {
        crate::error::require(count == 0 || !self.is_null())?;
        // SAFETY: the caller passed `count` elements.
        Ok((0..count).map(|index| unsafe { self.0.add(index).read_unaligned() }).collect())
    }

    pub fn write(self, values: &[T]) -> Result {
        crate::error::require(values.is_empty() || !self.is_null())?;
        for (index, value) in values.iter().enumerate() {
            // SAFETY: the caller made room for the elements that it asked for.
            unsafe { self.0.add(index).write_unaligned(*value) };
        }
        Ok(())
    }
}

impl Array<u8> {
    /// Writes as much of `text` as fits in `room` bytes, with its terminator.
    pub fn write_text(self, text: &str, room: usize) -> Result {
        let length = text.len().min(room.checked_sub(1).ok_or(Error::InvalidValue)?);
        self.write(&[&text.as_bytes()[..length], &[0]].concat())
    }
}

/// A C string.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn get(&self) -> Result<&str> {
        crate::error::require(!self.0.is_null())?;
        // SAFETY: the caller passed a terminated string, which outlives the call.
        unsafe { CStr::from_ptr(self.0) }.to_str().map_err(|_| Error::InvalidValue)
    }
}

/// The file of the innermost library on the stack, other than this one.
pub fn calling_library() -> Option<String> {
    let mut frames = [std::ptr::null_mut(); 16];
    // SAFETY: `backtrace` fills at most the room given. All zeros is a valid `Dl_info`, and a
    // library's name lasts while a frame of it is on the stack.
    unsafe {
        let count = libc::backtrace(frames.as_mut_ptr(), frames.len() as _);
        let mut libraries = frames[..count as usize].iter().filter_map(|frame| {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(*frame, &mut info) != 0).then_some(info)
        });
        let own = libraries.next()?.dli_fbase;
        let path = CStr::from_ptr(libraries.find(|info| info.dli_fbase != own)?.dli_fname);
        path.to_string_lossy().rsplit('/').next().map(str::to_owned)
    }
}

/// The address of `symbol` in `library`, if that is loaded already.
pub fn loaded_symbol(library: &CStr, symbol: &CStr) -> Option<usize> {
    // SAFETY: both are C strings. Nothing new is loaded, and the handle is given back.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return None;
        }
        let address = libc::dlsym(handle, symbol.as_ptr());
        libc::dlclose(handle);
        (!address.is_null()).then_some(address as usize)
    }
}
