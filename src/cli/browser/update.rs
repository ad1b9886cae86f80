//! The keys of the browser. Every printable key is a part of the query, so the commands use Ctrl.

use agent_session_bridge::export::ExportFormat;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::screen::INTERRUPT_EXIT_CODE;
use super::state::{BrowserState, Dialog, Exit};
use super::worker::{Action, Request};

const MAX_QUERY_LENGTH: usize = 200;
const PREVIEW_SCROLL_LINES: isize = 4;
pub const EXPORT_FORMATS: [(ExportFormat, &str); 2] =
    [(ExportFormat::Html, "HTML"), (ExportFormat::Markdown, "Markdown")];

impl BrowserState {
    pub fn handle_event(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.handle_key(key),
            Event::Paste(text) if self.dialog.is_none() => self.append_to_query(&text),
            // A resize needs only the next frame.
            _ => {}
        }
    }

    fn handle_key(&mut self, key: KeyEvent) {
        // Windows reports AltGr as Ctrl and Alt.
        let has_control = key.modifiers.contains(KeyModifiers::CONTROL) && !key.modifiers.contains(KeyModifiers::ALT);
        self.status = None;
        match (key.code, self.dialog) {
            (KeyCode::Char('c'), _) if has_control => self.exit = Some(Exit::Quit(INTERRUPT_EXIT_CODE)),
            (code, Some(dialog)) => self.handle_dialog_key(code, dialog),
            (KeyCode::Char(character), None) if has_control => self.handle_control_key(character),
            (KeyCode::Up, None) if key.modifiers.contains(KeyModifiers::SHIFT) => self.preview_scroll -= 1,
            (KeyCode::Down, None) if key.modifiers.contains(KeyModifiers::SHIFT) => self.preview_scroll += 1,
            (code, None) => self.handle_list_key(code),
        }
    }

    fn handle_list_key(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(character) => self.append_to_query(character.encode_utf8(&mut [0; 4])),
            KeyCode::Backspace => self.truncate_query(self.query.char_indices().last().map_or(0, |(offset, _)| offset)),
            KeyCode::Esc if !self.query.is_empty() => self.truncate_query(0),
            KeyCode::Esc if !self.marked.is_empty() => self.marked.clear(),
            KeyCode::Esc => self.exit = Some(Exit::Quit(0)),
            KeyCode::Up => self.select_row(self.selected_row.saturating_sub(1)),
            KeyCode::Down => self.select_row(self.selected_row + 1),
            KeyCode::PageUp => self.select_row(self.selected_row.saturating_sub(self.page_size)),
            KeyCode::PageDown => self.select_row(self.selected_row + self.page_size),
            KeyCode::Home => self.select_row(0),
            KeyCode::End => self.select_row(usize::MAX),
            KeyCode::Left => self.preview_scroll -= PREVIEW_SCROLL_LINES,
            KeyCode::Right => self.preview_scroll += PREVIEW_SCROLL_LINES,
            KeyCode::Tab => self.toggle_mark(),
            KeyCode::Delete => self.open_dialog(Dialog::Delete),
            KeyCode::Enter => self.resume_selected(),
            _ => {}
        }
    }

    fn handle_control_key(&mut self, character: char) {
        match character {
            'o' => self.open_dialog(Dialog::Agents(0)),
            'e' => self.open_dialog(Dialog::Export(0)),
            'd' => self.open_dialog(Dialog::Delete),
            'a' => {
                self.is_project_only = !self.is_project_only;
                self.apply_filter();
            }
            'p' => self.handle_list_key(KeyCode::Up),
            'n' => self.handle_list_key(KeyCode::Down),
            'h' => self.handle_list_key(KeyCode::Backspace),
            'j' => self.handle_list_key(KeyCode::Enter),
            'u' => self.truncate_query(0),
            'w' => self.truncate_query(self.query.trim_end().rfind(' ').map_or(0, |offset| offset + 1)),
            _ => {}
        }
    }

    fn append_to_query(&mut self, text: &str) {
        let free_length = MAX_QUERY_LENGTH.saturating_sub(self.query.chars().count());
        self.query.extend(
            text.chars().take(free_length).map(|character| if character.is_control() { ' ' } else { character }),
        );
        self.apply_filter();
    }

    fn truncate_query(&mut self, length: usize) {
        if length < self.query.len() {
            self.query.truncate(length);
            self.apply_filter();
        }
    }

    fn toggle_mark(&mut self) {
        let Some(index) = self.get_selected_index() else { return };
        if !self.marked.remove(&index) {
            self.marked.insert(index);
        }
        self.select_row(self.selected_row + 1);
    }

    fn open_dialog(&mut self, dialog: Dialog) {
        if !self.list_chosen_indices().is_empty() {
            self.dialog = Some(dialog);
        }
    }

    /// A session that its own client cannot open, and several sessions, can only continue in another agent.
    fn resume_selected(&mut self) {
        match &self.list_chosen()[..] {
            [candidate] if !candidate.session.get_resume_command().is_empty() => {
                self.exit = Some(Exit::Continue(vec![candidate.clone()], candidate.session.agent));
            }
            _ => self.open_dialog(Dialog::Agents(0)),
        }
    }

    fn handle_dialog_key(&mut self, code: KeyCode, dialog: Dialog) {
        let move_selection = |index: usize, item_count: usize| match code {
            KeyCode::Up => index.saturating_sub(1),
            KeyCode::Down => (index + 1).min(item_count.saturating_sub(1)),
            _ => index,
        };
        self.dialog = match (dialog, code) {
            (_, KeyCode::Esc) => None,
            (Dialog::Delete, KeyCode::Char('y' | 'Y')) => self.start_action(Action::Delete),
            (Dialog::Delete, _) => None,
            (Dialog::Export(index), KeyCode::Enter) => self.start_action(Action::Export(EXPORT_FORMATS[index].0)),
            (Dialog::Export(index), _) => Some(Dialog::Export(move_selection(index, EXPORT_FORMATS.len()))),
            (Dialog::Agents(index), KeyCode::Enter) => {
                self.exit =
                    self.list_agent_choices().get(index).map(|choice| Exit::Continue(self.list_chosen(), choice.agent));
                Some(dialog)
            }
            (Dialog::Agents(index), _) => Some(Dialog::Agents(move_selection(index, self.list_agent_choices().len()))),
        };
    }

    /// Returns the next dialog, which is none.
    fn start_action(&mut self, action: Action) -> Option<Dialog> {
        let indices = self.list_chosen_indices();
        let sessions = self.list_chosen().into_iter().map(|candidate| candidate.session).collect();
        self.requests.push(Request::Act { action, indices, sessions });
        self.running_action_count += 1;
        None
    }
}
