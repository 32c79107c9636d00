package nvrtc

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/gpuasync/gpuasync/internal/image"
)

// An includes gathers the user's headers that a source reaches, and no others.
//
// NVRTC finds a header in memory only by the exact name in the directive, with no
// notion of directories. So each directive is rewritten to the one name of the
// file that nvcc would have found for it.
type includes struct {
	fsys fs.FS
	// dirs are searched after the directory of the including file.
	dirs []string
	// texts holds the files by those names, which open with ownPrefix.
	texts map[string]string
	// room is how many more bytes may be read.
	room int64
}

// ownPrefix keeps the user's "math.h" apart from <math.h>.
const ownPrefix = "./"

var (
	directive     = regexp.MustCompile(`(?m)(^[ \t]*#[ \t]*include[ \t]*|__has_include[ \t]*\([ \t]*)("[^"\n]+"|<[^>\n]+>)`)
	includeOption = regexp.MustCompile(`(?m)^\s*(?:-I|--include-path)[=\s]*(.+)$`)
)

func newIncludes(fsys fs.FS, options []string) *includes {
	return &includes{fsys: fsys, dirs: append(IncludeDirs(options), "."), texts: map[string]string{}, room: image.MaxBytes}
}

// IncludeDirs lists the directories that compiler options add to the search for headers.
func IncludeDirs(options []string) (dirs []string) {
	for _, match := range includeOption.FindAllStringSubmatch(strings.Join(options, "\n"), -1) {
		dirs = append(dirs, match[1])
	}
	return dirs
}

// resolveIn rewrites the directives in the text of file, and gathers what they name.
func (in *includes) resolveIn(file, text string) string {
	return directive.ReplaceAllStringFunc(text, func(line string) string {
		parts := directive.FindStringSubmatch(line)
		name, dirs := parts[2][1:len(parts[2])-1], in.dirs
		standIn := standInFor(name)
		if parts[2][0] == '"' {
			dirs = append([]string{path.Dir(file)}, dirs...)
		} else if standIn != "" {
			dirs = nil
		}
		switch found := in.find(dirs, name); {
		case found == "" && standIn == "":
			return line
		case strings.HasPrefix(line, "__has_include"): // which NVRTC 12.0 answers only for files on disk
			return "(1"
		case found != "":
			return parts[1] + `"` + found + `"`
		}
		return parts[1] + "<" + standIn + ">"
	})
}

// addComputed gathers a header that the compiler missed in file, because a macro, an option
// or a header on disk named it. It reports whether that was news.
func (in *includes) addComputed(file, name string) bool {
	if _, known := in.texts[name]; known {
		return false
	}
	found := in.find(append([]string{path.Dir(file)}, in.dirs...), name)
	if standIn := standInFor(name); found == "" && standIn != name {
		found = standIn
	}
	if found != "" && found != name {
		in.texts[name] = `#include "` + found + "\"\n"
	}
	return found != ""
}

// find gathers the first file of that name in dirs, and returns its name in texts.
func (in *includes) find(dirs []string, name string) string {
	if in.fsys == nil || path.IsAbs(name) {
		return ""
	}
	for _, dir := range dirs {
		file := path.Join(dir, strings.ReplaceAll(name, `\`, "/"))
		key := ownPrefix + file
		if _, known := in.texts[key]; known {
			return key
		}
		if info, err := fs.Stat(in.fsys, file); errors.Is(err, fs.ErrPermission) || err == nil && !info.IsDir() {
			in.texts[key] = "" // headers may include each other
			text, err := in.read(file)
			if err != nil {
				// It matters only if the directive is not inside a false #if.
				text = fmt.Sprintf("#error %q\n", err.Error())
			}
			in.texts[key] = in.resolveIn(file, text)
			return key
		}
	}
	return ""
}

func (in *includes) read(file string) (string, error) {
	f, err := in.fsys.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, in.room+1))
	if err != nil {
		return "", err
	}
	if in.room -= int64(len(data)); in.room < 0 {
		return "", fmt.Errorf("the headers are over the limit of %d MiB", image.MaxBytes>>20)
	}
	text, err := image.Text(string(data))
	if errors.Is(err, image.ErrEmpty) {
		return "", nil
	}
	return text, cmp.Or(err, checkDepth(file, text))
}
