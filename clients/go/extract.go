package shortlist

import (
	"context"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "shortlist/shortlistv1"
)

// WithProgress tells report how many pieces [Client.Extract] has read, and how many there are. An
// error from report ends the call, which returns it.
func WithProgress(report func(done, pieces int) error) CallOption {
	return func(s *callSettings) { s.progress = report }
}

// Extract reads a document in pieces, and returns a response whose Best is the merged answer. If
// that answer breaks the schema or a check, the error is a [*NoValidCandidateError]. A piece that
// could not be read is named in Warnings. [Top] parses the answer, and [Locator] converts its spans.
func (c *Client) Extract(
	ctx context.Context, request *pb.ExtractRequest, options ...CallOption,
) (*pb.GenerateResponse, error) {
	call := newCallSettings(options)
	if err := call.refuseExaminers("a document: there is one merged answer"); err != nil {
		return nil, err
	}
	if !utf8.ValidString(request.GetDocument()) {
		return nil, refusal("document", notUTF8)
	}
	sent := &pb.ExtractRequest{}
	proto.Merge(sent, request)
	sent.Request = mergedWithTask(sent.Request, options)

	var response *pb.GenerateResponse
	for event, err := range streaming(ctx, c, stub.Extract, sent, options) {
		if progress := event.GetProgress(); progress != nil && call.progress != nil {
			err = call.progress(int(progress.Done), int(progress.Pieces))
		}
		if err != nil {
			return nil, err
		}
		if result := event.GetResult(); result != nil {
			response = result
		}
	}
	if response == nil {
		return nil, &Error{Code: codes.Internal, Message: "the call ended without a result"}
	}
	if response.Best == nil {
		return nil, newNoValidCandidateError(response)
	}
	return response, nil
}
