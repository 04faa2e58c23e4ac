package shortlist

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "shortlist/shortlistv1"
)

const taskVersion = 2

// A Task is what `shortlist fit` wrote: a request that lacks only the user's message.
type Task struct {
	request *pb.GenerateRequest
}

// LoadTask reads a task file. If the file is missing, damaged or too new, the error is an [*Error].
func LoadTask(path string) (*Task, error) {
	refuse := func(problem string, details ...any) (*Task, error) {
		return nil, refusal("task", path+" "+fmt.Sprintf(problem, details...))
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return refuse("cannot be read: %v", err)
	}
	var file struct {
		Version int
		Request json.RawMessage
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &file); err != nil {
		return refuse("is damaged, or is not a task file: %v", err)
	}
	if file.Version > taskVersion {
		return refuse("has version %d, and this Shortlist reads %d: upgrade", file.Version, taskVersion)
	}
	if file.Version < 1 || file.Request == nil {
		return refuse("is not a task file, which has a `version` and a `request`")
	}
	request := &pb.GenerateRequest{}
	if err := protojson.Unmarshal(file.Request, request); err != nil {
		return refuse("is damaged, or is from a newer Shortlist: %v", err)
	}
	return &Task{request}, nil
}

// WithTask merges the call's request into the task's, as [proto.Merge] does. But a list,
// constraint, ranker or system message in the request replaces the task's.
func WithTask(task *Task) CallOption {
	return func(s *callSettings) { s.task = task }
}

func mergedWithTask(own *pb.GenerateRequest, options []CallOption) *pb.GenerateRequest {
	task := newCallSettings(options).task
	if task == nil {
		return own
	}
	merged := proto.CloneOf(task.request)
	for field := range own.ProtoReflect().Range {
		if field.IsList() || field.IsMap() {
			merged.ProtoReflect().Clear(field)
		}
	}
	if merged.Constraint != nil && own.GetConstraint().GetKind() != nil {
		merged.Constraint.Kind = nil
	}
	if merged.Selection != nil && own.GetSelection().GetRanker() != nil {
		merged.Selection.Ranker = nil
	}
	if messages := own.GetChat().GetMessages(); len(messages) > 0 && messages[0].GetRole() == "system" {
		if chat := merged.GetChat(); chat != nil {
			chat.Messages = nil
		}
	}
	proto.Merge(merged, own)
	return merged
}
