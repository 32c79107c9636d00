package resource

import (
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// null stands for a null pointer. Like any zero Buffer, it does not exist.
var (
	null        Buffer
	nullMarking = marking{buffer: &null}
)

// NullAccess is the Access of a null pointer.
func NullAccess() Access { return Access{&nullMarking} }

// IsNull reports whether b is the buffer of NullAccess.
func (b *Buffer) IsNull() bool { return b == &null }

var errNull = fmt.Errorf("%w: ops.Null has no memory; it can only be a kernel's argument", driver.ErrInvalid)
