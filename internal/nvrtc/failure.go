package nvrtc

// This file turns the compiler's log into an error whose first line names the cause.

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ErrHostCode opens an error whose cause is code that is meant for the host.
var ErrHostCode = errors.New("the file has host code, which NVRTC cannot compile; " +
	`build it beforehand with "gpuasync gen" or "nvcc -ptx", or put the host code and its headers inside #ifndef __CUDACC_RTC__`)

// A diagnostic is one message of the log, with the lines that follow it.
type diagnostic struct {
	file      string
	line      int
	isWarning bool
	text      string
}

var (
	diagnosticStart = regexp.MustCompile(`^(?:(\S.*?)\((\d+)\): )?(?:catastrophic |ptxas .*?)?(error|fatal|warning|[rR]emark)\b`)
	missingFile     = regexp.MustCompile(`(?m)^(?:(.*)\(\d+\): )?.*(?:cannot|could not) open source file "([^"]+)"`)
	hostCode        = regexp.MustCompile(`not allowed in JIT mode`)
	reservedInPTX   = regexp.MustCompile(`Parsing error near '([A-Za-z_]\w*)'`)
	deviceCode      = regexp.MustCompile(`\b__(global|device)__\b`)
	// hostHeader matches the headers of C++, of the operating system, and of C that no kernel uses.
	hostHeader = regexp.MustCompile(`^([a-z_]+|(sys|arpa|netinet)/.*|` +
		`(unistd|fcntl|pthread|dlfcn|dirent|getopt|errno|ctype|signal|stdarg|strings|malloc|memory|omp|mpi|[wW]indows)\.h)$`)
)

// diagnostics splits a log, and puts its errors before its warnings.
func diagnostics(log string) []diagnostic {
	var all []diagnostic
	for line := range strings.Lines(log + "\n") {
		if match := diagnosticStart.FindStringSubmatch(line); match != nil {
			number, _ := strconv.Atoi(match[2]) // 0 if the message has no place
			all = append(all, diagnostic{file: match[1], line: number, isWarning: match[3] != "error" && match[3] != "fatal"})
		} else if len(all) == 0 {
			all = append(all, diagnostic{})
		}
		all[len(all)-1].text += line
	}
	errs := slices.DeleteFunc(slices.Clone(all), func(d diagnostic) bool { return d.isWarning })
	return append(errs, slices.DeleteFunc(all, func(d diagnostic) bool { return !d.isWarning })...)
}

// explain makes the error of a failed job. hostLog is that of an earlier run, which listed the host's
// functions and variables, or empty.
func (c *Compiler) explain(j job, log, hostLog string) error {
	all := diagnostics(log)
	var sorted strings.Builder
	for _, d := range all {
		sorted.WriteString(d.text)
	}
	log = strings.TrimSpace(sorted.String())

	missing, reserved := missingFile.FindStringSubmatch(log), reservedInPTX.FindStringSubmatch(log)
	switch {
	case missing != nil && hostHeader.MatchString(missing[2]), missing == nil && j.isInHostCode(all[0], hostLog):
		return fmt.Errorf("%w\n%s", ErrHostCode, log)
	case missing != nil:
		return fmt.Errorf("%s\n%s", log, c.headerRemedy(missing[2]))
	case reserved != nil && !strings.Contains(j.source, "asm"):
		return fmt.Errorf("PTX reserves the identifier %s; give what has that name another\n%s", reserved[1], log)
	}
	return errors.New(log)
}

// isInHostCode reports whether the last definition to start before a diagnostic is the host's.
func (j job) isInHostCode(d diagnostic, hostLog string) bool {
	hostStart := 0
	for _, host := range diagnostics(hostLog) {
		if host.file == d.file && host.line <= d.line && hostCode.MatchString(host.text) {
			hostStart = max(hostStart, host.line)
		}
	}
	if hostStart == 0 {
		return false
	}
	text := j.headers[d.file]
	if d.file == j.name {
		text = j.source
	}
	lines := strings.Split(text, "\n")
	return !slices.ContainsFunc(lines[min(hostStart, len(lines)):min(d.line, len(lines))], deviceCode.MatchString)
}

func (c *Compiler) headerRemedy(header string) string {
	where := "no CUDA headers were found"
	if len(c.includeDirs) > 0 {
		where = "CUDA's headers were sought in " + strings.Join(c.includeDirs, " and ")
	}
	return where + ": if " + path.Base(header) + " is one, install the toolkit's (its cudart, crt and cccl packages) and set CUDA_HOME; " +
		`give your own in Source.Headers; for a library's host headers, build the file with "gpuasync gen" or "nvcc -ptx"`
}
