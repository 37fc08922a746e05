use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};

use stanch_report::file::{check_writable, read_text, write_atomically};

#[test]
fn a_file_is_replaced_whole_and_keeps_its_mode_and_links() {
    let folder = tempfile::tempdir().unwrap();
    let (target, link) = (folder.path().join("target"), folder.path().join("link"));
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&target, Permissions::from_mode(0o600)).unwrap();
    symlink("target", &link).unwrap();
    let mut earlier_reader = File::open(&target).unwrap();

    check_writable(&link).unwrap();
    write_atomically(&link, b"new").unwrap();

    let mut seen = String::new();
    earlier_reader.read_to_string(&mut seen).unwrap();
    assert_eq!((seen.as_str(), fs::read_to_string(&target).unwrap().as_str()), ("old", "new"));
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2, "a draft was left behind");
}

#[test]
fn a_place_that_cannot_be_written_is_named() {
    let folder = tempfile::tempdir().unwrap();
    symlink("loop", folder.path().join("loop")).unwrap();
    for (name, problem) in [
        ("missing/report", "its directory does not exist"),
        (".", "it is a directory"),
        ("new/", "it is not a file's name"),
        ("loop", "its symbolic links form a loop"),
    ] {
        let path = folder.path().join(name);
        assert_eq!(
            check_writable(&path).unwrap_err().to_string(),
            format!("cannot write {}: {problem}", path.display())
        );
    }
}

#[test]
fn text_that_is_too_large_or_not_utf8_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, b"\xff\xfes\0").unwrap();
    assert!(read_text(file.path()).unwrap_err().to_string().ends_with("it is not UTF-8 text"));
    file.as_file().set_len((64 << 20) + 1).unwrap();
    assert!(read_text(file.path()).unwrap_err().to_string().ends_with("over the limit of 64 MiB"));
}
