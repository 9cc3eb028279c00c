//! A stuck thread's Python stack, without the GIL. The thread is held in its call meanwhile, so its
//! frames stay as they are.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::{iter, mem};

use super::peek::Peeker;
use super::python_layout::{self as layout, Layout, Line};
use gpushim_host::fork;
use gpushim_host::loader::Landmark;
use gpushim_host::loader::modules::{self, Module};

/// The list of threads changes under us, and could seem to have no end.
const MAX_THREADS: usize = 10_000;
/// As in `faulthandler`.
const MAX_FRAMES: usize = 100;
const MAX_CHARACTERS: usize = 500;

/// Its functions only read: they take no lock and allocate nothing.
struct Interpreter {
    library: Landmark,
    layout: Layout,
    main: unsafe extern "C" fn() -> usize,
    first_thread: unsafe extern "C" fn(interpreter: usize) -> usize,
    /// The one that `layout.line` names. Those that take only a frame ignore the offset.
    line: unsafe extern "C" fn(frame_or_code: usize, offset: c_int) -> c_int,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Looks for Python now, since during a hang the loader's lock may be held.
pub fn prepare() {
    if let Some(found) = modules::with_all(|modules| modules.iter().find_map(defined_by)) {
        fork::postponed(|| INTERPRETER.get_or_init(|| found));
    }
}

#[allow(clippy::missing_transmute_annotations, reason = "each destination gives the type")]
fn defined_by(module: &Module) -> Option<Interpreter> {
    // SAFETY: each gets the type that CPython declares for it. The version is a static C string,
    // and may be asked for at any time.
    unsafe {
        let version: unsafe extern "C" fn() -> *const c_char =
            mem::transmute(module.function(c"Py_GetVersion")?);
        let layout = layout::of(CStr::from_ptr(version()).to_str().ok()?)?;
        let line = match layout.line {
            Line::Object => c"PyFrame_GetLineNumber",
            Line::Offset { .. } => c"PyCode_Addr2Line",
            Line::Frame => c"PyUnstable_InterpreterFrame_GetLine",
        };
        Some(Interpreter {
            library: Landmark::of(module),
            layout,
            main: mem::transmute(module.function(c"PyInterpreterState_Main")?),
            first_thread: mem::transmute(module.function(c"PyInterpreterState_ThreadHead")?),
            line: mem::transmute(module.function(line)?),
        })
    }
}

/// The frames of the thread `pthread`, which is held in its call, innermost first.
pub fn stack(peeker: &Peeker, pthread: usize) -> Option<Vec<String>> {
    let python = INTERPRETER.get().filter(|python| python.library.is_still_loaded())?;
    let reader = Reader { peeker, python };
    let Layout { innermost: (near, far), frame_previous, .. } = reader.python.layout;
    let first = reader.pointer(reader.state_of(pthread)?, near)?;
    let innermost = far.map_or(Some(first), |far| reader.pointer(first, far));
    let frames = iter::successors(innermost, |&frame| reader.pointer(frame, frame_previous));
    Some(frames.take(MAX_FRAMES).filter_map(|frame| reader.describe(frame)).collect())
}

struct Reader<'a> {
    peeker: &'a Peeker,
    python: &'a Interpreter,
}

impl Reader<'_> {
    fn pointer(&self, record: usize, field: usize) -> Option<usize> {
        self.peeker.word(record.checked_add(field)?).filter(|&pointer| pointer != 0)
    }

    fn state_of(&self, pthread: usize) -> Option<usize> {
        let Interpreter { main, first_thread, .. } = self.python;
        // SAFETY: each only loads a pointer. Before Python starts and after it ends, there is none.
        let first = unsafe { first_thread(Some(main()).filter(|&main| main != 0)?) };
        let states = iter::successors(Some(first), |&s| self.pointer(s, layout::NEXT_STATE));
        let is_its = |&state: &usize| {
            self.peeker.words(state, layout::STATE_WORDS).is_some_and(|all| all.contains(&pthread))
        };
        // The oldest: until a new thread runs, its state carries its creator's id.
        states.take(MAX_THREADS).filter(is_its).last()
    }

    /// `None` for the frames that stand for C code.
    fn describe(&self, frame: usize) -> Option<String> {
        let Layout { frame_code, code_file, line, .. } = self.python.layout;
        let code = self.pointer(frame, frame_code)? & !layout::TAG_BITS;
        self.check_type(code, c"code")?;
        let text = |field| self.string(self.pointer(code, field)?);
        let (file, name) = (text(code_file)?, text(code_file + size_of::<usize>())?);
        let (subject, offset) = match line {
            Line::Object | Line::Frame => (frame, 0),
            Line::Offset { frame_instruction, code_instructions } => {
                let instruction = self.pointer(frame, frame_instruction)?;
                (code, instruction.wrapping_sub(code + code_instructions) as c_int)
            }
        };
        // SAFETY: the frame has a code object, and its thread cannot leave it.
        let line = unsafe { (self.python.line)(subject, offset) };
        // 3.12 marks a call from C with a frame of its own making.
        (file != "<shim>").then(|| format!("File \"{file}\", line {line} in {name}"))
    }

    fn check_type(&self, object: usize, name: &CStr) -> Option<()> {
        let actual = self.pointer(self.pointer(object, layout::OBJECT_TYPE)?, layout::TYPE_NAME)?;
        let name = name.to_bytes_with_nul();
        (self.peeker.bytes(actual, name.len())? == name).then_some(())
    }

    fn string(&self, object: usize) -> Option<String> {
        self.check_type(object, c"str")?;
        let length = self.peeker.word(object + layout::STRING_LENGTH)?.min(MAX_CHARACTERS);
        // Two bits for interning, three for a character's width, one for compact and one for ASCII.
        let state = self.peeker.word(object + layout::STRING_STATE)?;
        let width = Some(state >> 2 & 0b111).filter(|width| matches!(width, 1 | 2 | 4))?;
        let Layout { ascii_data, wide_data, .. } = self.python.layout;
        let data = object + if state >> 6 & 1 == 1 { ascii_data } else { wide_data };
        let character = |unit: &[u8]| {
            let number = unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(self.peeker.bytes(data, length * width)?.chunks(width).map(character).collect())
    }
}
