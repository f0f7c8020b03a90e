//! The prototypes, the table and the macros that call through it, from the list of calls.

use crate::bindings::cbindgen;

#[derive(Clone)]
pub struct Call {
    forwarded: bool,
    slot: &'static str,
    function: &'static str,
    arguments: Vec<(&'static str, &'static str)>,
}

macro_rules! as_data {
    ($($kind:ident $slot:ident $function:ident($($argument:ident: $type:ty),*);)*) => {
        vec![$(Call {
            forwarded: stringify!($kind) != "special",
            slot: stringify!($slot),
            function: stringify!($function),
            arguments: vec![$((stringify!($argument), stringify!($type))),*],
        }),*]
    };
}

pub fn dat2() -> Vec<Call> {
    dat_api::provider_calls! { as_data }
}

pub fn dat12() -> Vec<Call> {
    let changed: Vec<Call> = {
        dat_api::provider_calls_changed_in_v12! { as_data }
    };
    let in_v12 = |call: &Call| changed.iter().find(|other| other.slot == call.slot).unwrap_or(call).clone();
    dat2()[..dat_api::v12::TABLE_WORDS - 2].iter().map(in_v12).collect()
}

impl Call {
    fn signature(&self) -> String {
        let in_c = |kind: &'static str| if kind.ends_with("VaList") { "va_list" } else { kind };
        let arguments: Vec<String> =
            self.arguments.iter().map(|(name, kind)| format!("{name}: {}", in_c(kind))).collect();
        format!("({}) -> DAT_RETURN", arguments.join(", "))
    }

    fn type_name(&self) -> String {
        format!("DAT_{}", self.slot.to_uppercase())
    }
}

pub fn prototypes(calls: &[Call]) -> String {
    let declare =
        |call: &Call| format!("#[no_mangle] pub extern \"C\" fn {}{} {{}}\n", call.function, call.signature());
    cbindgen(&calls.iter().filter(|call| call.forwarded).map(declare).collect::<String>(), vec![])
}

pub fn table(calls: &[Call]) -> String {
    let alias = |call: &Call| format!("pub type {} = Option<extern \"C\" fn{}>;\n", call.type_name(), call.signature());
    let mut text = cbindgen(&calls.iter().map(alias).collect::<String>(), calls.iter().map(Call::type_name).collect());

    text += "\n/* The first word of each of a provider's handles points at its table. */\n";
    text += "typedef struct dat_provider {\n    const char *device_name;\n    DAT_PVOID extension;\n";
    text.extend(calls.iter().map(|call| format!("    {} {};\n", call.type_name(), call.slot)));
    text += "} DAT_PROVIDER;\n\n#ifndef DAT_HANDLE_TO_PROVIDER\n";
    text += "#define DAT_HANDLE_TO_PROVIDER(handle) (*(DAT_PROVIDER **)(handle))\n#endif\n\n";
    text += "/* Calls that go straight to the provider. An IA must be the provider's own handle. */\n";
    for call in calls.iter().filter(|call| !["dat_ia_open", "dat_ia_close"].contains(&call.function)) {
        let names: Vec<&str> = call.arguments.iter().map(|(name, _)| *name).collect();
        let name = call.function.to_uppercase();
        let list = names.join(", ");
        text +=
            &format!("#define {name}({list}) \\\n    DAT_HANDLE_TO_PROVIDER({})->{}({list})\n", names[0], call.slot);
    }
    text
}
