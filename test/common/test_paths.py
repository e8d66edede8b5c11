from cmnet_ros.common.paths import walk_directory


def test_inaccessible_path_is_an_error_and_broken_symlink_is_a_file(tmp_path):
    # ENAMETOOLONG replaces EACCES, which root cannot trigger.
    (tmp_path / 'card').symlink_to('x' * 300)
    (tmp_path / 'broken.jpg').symlink_to('missing.jpg')
    tree = walk_directory(tmp_path)
    [message] = tree.errors
    assert 'card: cannot be read (File name too long)' in message
    assert tree.files == [tmp_path / 'broken.jpg']
